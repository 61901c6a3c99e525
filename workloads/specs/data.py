"""Input about data sources, their files, and credentials."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from quotas.specs.fields import Folder, LabelKey, LabelValue, Namespace, ObjectName, case_insensitive
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import quoted
from turnwell.schema import (
    NAME_HELP,
    TITLE_HELP,
    Flag,
    Name,
    Size,
    Spec,
    Text,
    Title,
    VariableName,
    any_case,
    described_validator,
    matches_pattern,
    parse_text,
    single_line,
)
from workloads.specs.workloads import ItemReference, MountPath, check_not_reserved

MAX_PATH = 4096


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if is_valid and "@" in parts.netloc:
        raise ValueError("Leave the login out of the address, and store it as a credential.")
    if not is_valid or parts.query or parts.fragment or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("This is not an address that starts with https:// or http://.")
    return url.rstrip("/")


def _own_labels(labels: dict[str, str]) -> dict[str, str]:
    for key in labels:
        if re.match(r"(turnwell|(.*\.)?(kubernetes|k8s)\.io)/", key):
            raise ValueError(f"{key} is for Turnwell or Kubernetes to set.")
    return labels


def _inside(value: object) -> str:
    """A path from the top of a data source, with no slash at either end."""
    text = parse_text(value, MAX_PATH)
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError(f"{quoted(text)} leads out of its folder. Give a path from the top, without '..'.")
    return "/".join(parts)


def _server(value: object) -> str:
    return re.sub(r"^https?://|/.*", "", parse_text(value, 500).strip().lower())


WebAddress = Annotated[str, single_line(500), AfterValidator(_web_address)]
Host = Annotated[str, matches_pattern(r"[A-Za-z0-9][A-Za-z0-9.:-]{0,252}", "a host's name, such as nvcr.io")]
InnerPath = Annotated[str, described_validator(_inside, maxLength=MAX_PATH)]
SecretLine = Annotated[str, single_line(16 * 1024)]
Access = Annotated[
    Literal["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"],
    case_insensitive("ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"),
]


class DataSourceSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    kind: Annotated[Literal["volume", "nfs", "bucket", "git"], any_case] | None = Field(
        default=None, description="It never changes. By default volume."
    )
    read_only: Flag | None = Field(default=None, description="Whether nobody may write to it.")
    path: MountPath | None = Field(default=None, description="Where workloads find it. By default /data/NAME.")
    cluster: Name | None = Field(default=None, description="Of a volume or an NFS share. By default, default.")
    size: Size | None = Field(default=None, description="Of a volume. It can grow.")
    storage_class: ObjectName | None = Field(default=None, description="Of a volume. By default, the cluster's.")
    access: Access | None = Field(default=None, description="Of a volume. By default ReadWriteMany.")
    region: LabelValue | None = Field(default=None, description="Of a volume or a bucket.")
    labels: Annotated[dict[LabelKey, LabelValue], Field(max_length=50), AfterValidator(_own_labels)] | None = Field(
        default=None, description="Of a volume's claim."
    )
    claim: ObjectName | None = Field(default=None, description="A claim that exists, to adopt as a volume.")
    namespace: Namespace | None = Field(default=None, description="Of that claim.")
    server: Host | None = Field(default=None, description="The host of an NFS share.")
    export: Folder | None = Field(default=None, description="Its path there.")
    bucket: Annotated[str, matches_pattern(r"[A-Za-z0-9][\w.-]{1,254}", "a bucket's name, without s3://")] | None = (
        Field(default=None, description="A bucket's name, without s3://.")
    )
    prefix: Annotated[InnerPath, Field(max_length=500)] | None = Field(
        default=None, description="The folder in that bucket."
    )
    endpoint: WebAddress | None = Field(default=None, description="The address of its S3 server. By default, AWS.")
    create: Flag | None = Field(default=None, description="Whether to make the bucket if there is none.")
    repository: WebAddress | None = Field(default=None, description="The address of a Git repository.")
    revision: Annotated[str, matches_pattern(r"\w[\w./+@-]{0,254}", "a branch, a tag or a whole commit id")] | None = (
        Field(default=None, description="A branch, a tag or a whole commit id.")
    )
    credential: ItemReference | None = Field(default=None, description="The name of the S3 keys, or of the Git login.")


class CredentialSpec(ScopedSpec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    kind: Annotated[Literal["registry", "ngc", "s3", "git", "env"], any_case] | None = Field(
        default=None, description="It never changes. ngc is a registry login for nvcr.io."
    )
    personal: Flag | None = Field(default=None, description="Whether only the caller's own workloads can use it.")
    server: Annotated[Host, described_validator(_server, pattern="^(?:https?://)?[A-Za-z0-9]")] | None = Field(
        default=None, description="The only host that a login is sent to."
    )
    username: SecretLine | None = None
    password: SecretLine | None = None
    access_key_id: SecretLine | None = None
    secret_access_key: SecretLine | None = None
    values: (
        Annotated[dict[VariableName, Text | None], Field(max_length=100), AfterValidator(check_not_reserved)] | None
    ) = Field(default=None, description="For kind env, the variables. Null takes one away.")


class Removal(Spec):
    erase: Flag = False


class FileQuery(Spec):
    path: InnerPath = ""
    cursor: Annotated[str, BeforeValidator(lambda value: parse_text(value, MAX_PATH))] = ""
    overwrite: Flag = False
    recursive: Flag = False


class Renaming(Spec):
    path: InnerPath
    to: InnerPath
