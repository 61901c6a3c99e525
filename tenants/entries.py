"""Input about people, roles, tokens and signing in."""

import base64
import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from tenants.roles import FOR_CUSTOM_ROLES, Permission
from turnwell.errors import quoted, suggest
from turnwell.quantities import parse_duration
from turnwell.schema import (
    NAME_PATTERN,
    Count,
    Duration,
    Entry,
    Flag,
    Moment,
    Name,
    Text,
    Title,
    any_case,
    as_text,
    line,
    matching,
    prose,
    reading,
    require_secure_url,
    spaced,
    whole,
)

DEFAULT_DEPARTMENT = "default"
MAX_UNIX_ID = 2**31 - 1  # the most that Kubernetes takes
MAX_UNIX_GROUPS = 1000
EMAIL_PATTERN = r"[\w.!#$%&'*+=?^`{|}~-]{1,64}@[A-Za-z0-9][A-Za-z0-9.-]{0,188}"


def _network(value: object) -> str:
    text = as_text(value, 100).strip()
    try:
        interface = ipaddress.ip_interface(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not an address range, such as 192.0.2.0/24 or 2001:db8::/32.") from None
    network = interface.network
    if int(interface.ip) != int(network.network_address) or "%" in text:
        raise ValueError(f"{quoted(text)} is not where a range starts. Did you mean {network}, or only {interface.ip}?")
    if mapped := getattr(network.network_address, "ipv4_mapped", None):
        return f"{mapped}/{network.prefixlen - 96}"
    return str(network)


def _certificate(value: object) -> str:
    from cryptography import x509

    body = re.sub(r"-----[A-Z ]+-----|\s", "", as_text(value))
    try:
        x509.load_der_x509_certificate(base64.b64decode(body, validate=True))
    except ValueError:
        raise ValueError("This is not one X.509 certificate in PEM. Copy the provider's signing certificate.") from None
    return body


def _permissions(names: list[str]) -> list[str]:
    allowed = [each.key for each in (Permission.VIEW, *FOR_CUSTOM_ROLES)]
    for name in (names := [name.lower().replace("-", "_") for name in names]):
        if name not in allowed:
            raise ValueError(
                f"{quoted(name)} is not a permission that a custom role can have. {suggest(name, allowed)}"
            )
    return [key for key in allowed if key in names]


def _lifetime(value: object) -> int:
    """In seconds, with 0 for never."""
    return 0 if str(value).strip().lower() == "never" else parse_duration(value)


def as_secret_name(value: object) -> str:
    if not re.fullmatch(NAME_PATTERN, name := as_text(value).strip()):
        raise ValueError("This takes a secret's name, not its value. Store that with `turnwell secret set NAME`.")
    return name


Email = Annotated[str, matching(EMAIL_PATTERN, "an email address"), AfterValidator(str.lower)]
Domain = Annotated[
    str,
    matching(r"@?[A-Za-z0-9][A-Za-z0-9.-]{0,188}", "a domain, such as example.com"),
    AfterValidator(lambda domain: domain.lower().lstrip("@")),
]
GroupName = Annotated[str, line(500), Field(min_length=1)]
Claim = Annotated[str, line(300)]
PermissionName = Annotated[Title, WithJsonSchema({"enum": [each.key for each in (Permission.VIEW, *FOR_CUSTOM_ROLES)]})]
UnixId = Annotated[int, whole(1, MAX_UNIX_ID)]


class ScopedEntry(Entry):
    """Belongs to a project, to a department or, with neither, to the site."""

    project: Name | None = None
    department: Name | None = None


class RunAsEntry(Entry):
    """Root cannot be assigned."""

    null_is_absent = True

    uid: UnixId | None = None
    gid: UnixId | None = None
    groups: Annotated[list[UnixId], spaced, Field(max_length=MAX_UNIX_GROUPS)] = []


class RoleEntry(ScopedEntry):
    role: Name


class HeldRoleEntry(RoleEntry):
    until: Moment | None = Field(None, description="When the role ends. A date alone is the start of that day in UTC.")


Roles = Annotated[list[HeldRoleEntry], Field(max_length=1000)]


class GrantEntry(HeldRoleEntry):
    email: Email | None = None
    group: GroupName | None = None
    provider: Name | None = None
    service_account: Name | None = None
    reuse_address: Flag = Field(
        False, description="For site administrators: invite somebody new at an address that a person has given up."
    )

    @model_validator(mode="after")
    def _has_one_holder(self) -> Self:
        if sum(map(bool, (self.email, self.group, self.service_account))) != 1:
            raise ValueError("Give one of an email address, a group and a service account.")
        return self


class PersonEntry(Entry):
    email: Email
    title: Title | None = None
    roles: Roles | None = None
    run_as: RunAsEntry | None = None


class GroupEntry(Entry):
    name: GroupName
    provider: Name | None = None
    roles: Roles | None = None


class PersonChange(Entry):
    email: Email | None = None
    title: Title | None = None
    active: Flag | None = None
    run_as: RunAsEntry | None = None


class PersonRename(Entry):
    name: Email = Field(description="The new address.")


class ServiceAccountChange(Entry):
    run_as: RunAsEntry | None = None


class CustomRoleEntry(Entry):
    name: Name
    title: Title | None = None
    permissions: Annotated[list[PermissionName], spaced, Field(max_length=50), AfterValidator(_permissions)] | None = (
        None
    )


class ServiceAccountEntry(RoleEntry):
    name: Name
    title: Title | None = None
    expires_in: Duration | None = None  # its first token


class TokenEntry(ScopedEntry):
    name: Annotated[Title, Field(min_length=1)]
    role: Name | None = None
    expires_in: Duration | None = None


class SecretEntry(Entry):
    name: Name
    value: Annotated[Text, Field(min_length=1)]


class AccessEntry(Entry):
    allow: Annotated[list[Annotated[str, BeforeValidator(_network)]], spaced, Field(max_length=1000)] | None = None
    passwords: Flag | None = None
    require_totp: Flag | None = None
    session_lifetime: Annotated[Duration, Field(ge=60)] | None = None
    keys_lapse_after: Annotated[int, reading(_lifetime, type="string", examples=["30d", "never"])] | None = None


class ProviderEntry(Entry):
    name: Name
    title: Title | None = None
    kind: Annotated[Literal["oidc", "saml"], any_case] | None = None
    domains: Annotated[list[Domain], spaced, Field(max_length=200)] | None = None
    issuer: Annotated[str, line(500)] | None = None
    subject_claim: Claim | None = None
    email_claim: Claim | None = None
    groups_claim: Annotated[Claim, Field(min_length=1)] | None = None
    uid_claim: Claim | None = None
    gid_claim: Claim | None = None
    gids_claim: Claim | None = None
    client_id: Claim | None = None
    client_secret: Annotated[str, reading(as_secret_name, pattern=f"^{NAME_PATTERN}$")] | None = None
    scopes: Annotated[list[Claim], spaced, Field(max_length=50)] | None = None
    audience: Annotated[str, line(500)] | None = None
    trust_email: Flag | None = None
    userinfo: Flag | None = None
    end_session: Flag | None = None
    sso_url: Annotated[str, line(1000), AfterValidator(require_secure_url)] | None = None
    certificate: Annotated[str, BeforeValidator(_certificate)] | None = None


class Decision(Entry):
    null_is_absent = True

    comment: Annotated[str, prose(2000), AfterValidator(str.strip)] = ""
    revision: Count | None = Field(
        None, description="The workload's `revision` that you read. If it has changed since, nothing is done."
    )


class LoginStart(Entry):
    machine: Annotated[str, line(100)] = "a terminal"


class LoginToken(Entry):
    secret: Title = ""
    refresh_token: Title = ""
