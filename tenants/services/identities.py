"""From what a provider vouches for to an account. The browser and the API both come through here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any

from django.db import transaction

from core.db import locks
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Group, Identity, Provider, Scope
from tenants.services import audit
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice
from turnwell.errors import Forbidden

_OVERAGE_ADVICE = "The provider can be set to send only the groups that are assigned to this application."


class Omission(Enum):
    """Why a provider has sent no groups."""

    MISSING = auto()
    TOO_MANY = auto()


@dataclass(frozen=True)
class Vouched:
    subject: str
    email: str  # empty unless the provider stands behind it
    title: str
    groups: frozenset[str] | None  # None: the provider did not say
    at: datetime
    # `uid`, `gid` and `groups`, as far as it said anything of them. None is a value that cannot be used.
    run_as: Mapping[str, Any] = field(default_factory=dict)
    omission: Omission | None = None


def resolve(provider: Provider, vouched: Vouched, address: str | None, *, by_access_token: bool = False) -> Account:
    """Only the issuer and the subject say who somebody is. An email address serves once, to take up an invitation."""
    identities = Identity.objects.select_related("account").filter(issuer=provider.issuer, subject=vouched.subject)
    identity = identities.first()
    vouched = _with_implied_groups(provider, vouched, by_access_token)
    if not identity or _has_news(identity, vouched):
        with transaction.atomic():
            locks.lock(f"identities:{provider.pk}")
            identity = identities.first() or _link(provider, vouched, address)
            if _has_news(identity, vouched):
                _take_news(provider, identity, vouched, address)
    if not identity.account.is_active:
        raise Forbidden(f"The account {identity.account.name} is deactivated. An administrator can activate it again.")
    if vouched.omission is Omission.TOO_MANY and not identity.has_too_many_groups:
        _report_overage(provider, identity)
    is_changed = vouched.at == identity.signed_in_at and identity.run_as != _claimed(identity, vouched)
    if vouched.at > identity.signed_in_at or is_changed:
        _note_sign_in(identity, vouched, address)
    return identity.account


def _with_implied_groups(provider: Provider, vouched: Vouched, by_access_token: bool) -> Vouched:
    """Many providers leave out an empty claim. Many also put groups into ID tokens only, so the two ways are apart."""
    column = "sends_groups_in_access_tokens" if by_access_token else "sends_groups_at_sign_in"
    sends_groups = getattr(provider, column)
    if vouched.groups is not None and not sends_groups:
        Provider.objects.filter(pk=provider.pk).update(**{column: True})
    if vouched.omission is Omission.MISSING and sends_groups:
        return replace(vouched, groups=frozenset())
    return vouched


@transaction.atomic
def _report_overage(provider: Provider, identity: Identity) -> None:
    if not Identity.objects.filter(pk=identity.pk, has_too_many_groups=False).update(has_too_many_groups=True):
        return
    account = identity.account
    detail = (
        f"Provider {provider.name} left out the groups of {account.name}, who has too many. Their groups here stay as "
        f"they were, and may be out of date. {_OVERAGE_ADVICE}"
    )
    administrators = accounts_permitted(Permission.MANAGE_SITE, Scope.objects.site())
    send_notice(administrators, NoticeKind.ACCESS, detail, f"/people/{account.pk}/")


def _claimed(identity: Identity, vouched: Vouched) -> dict[str, Any]:
    return {name: value for name, value in {**identity.run_as, **vouched.run_as}.items() if value}


@transaction.atomic
def _note_sign_in(identity: Identity, vouched: Vouched, address: str | None) -> None:
    account, claimed = identity.account, _claimed(identity, vouched)
    Identity.objects.filter(pk=identity.pk, signed_in_at__lte=vouched.at).update(
        signed_in_at=vouched.at, run_as=claimed
    )
    if claimed != identity.run_as:
        site = Scope.objects.site()
        audit.record(Principal(account, (), address), "person.run-as", account.name, site, identity.run_as, claimed)


def _link(provider: Provider, vouched: Vouched, address: str | None) -> Identity:
    email = vouched.email
    if not email:
        raise Forbidden(
            f"Provider {provider.name} sent no verified email address, which a first sign-in needs. An administrator "
            "can have it send `email` and `email_verified`, or set the provider's `email_claim` or `trust_email`."
        )
    if not provider.owns(email):
        raise Forbidden(f"{email} is not in the domains of provider {provider.name}. Sign in with an address that is.")
    account = Account.objects.people().called(email).first()
    if account and Identity.objects.filter(account=account).exists():
        raise Forbidden(
            f"The account {email} belongs to another identity than the one that signed in. If that is the same person, "
            "an administrator can reset the account's sign-in. If the address was passed on, they can change it there."
        )
    if not account and vouched.omission is Omission.TOO_MANY:
        raise Forbidden(
            f"{email} has no role here, and is in too many groups for the provider to send them. Tell an "
            f"administrator. {_OVERAGE_ADVICE}"
        )
    if not account:
        if not Grant.objects.in_force().filter(group__provider=provider, group__name__in=vouched.groups or ()).exists():
            sent = "none of its groups has one" if vouched.groups is not None else "the provider sent no groups"
            raise Forbidden(f"{email} has no role here, and {sent}. Ask a project's administrator for one.")
        account = Account(kind=Account.Kind.PERSON, name=email)
    # A password from before must not outlive the provider's say over this person.
    account.set_unusable_password()
    account.title = account.title or vouched.title
    account.save()
    new = {"provider": provider.name, "subject": vouched.subject}
    audit.record(Principal(account, (), address), "person.link", email, Scope.objects.site(), new=new)
    return Identity.objects.create(
        account=account, issuer=provider.issuer, subject=vouched.subject, signed_in_at=vouched.at
    )


def _has_news(identity: Identity, vouched: Vouched) -> bool:
    """A token from before the last word on groups must not bring back what that took away."""
    return vouched.groups is not None and (not identity.groups_at or vouched.at > identity.groups_at)


def _take_news(provider: Provider, identity: Identity, vouched: Vouched, address: str | None) -> None:
    account, names = identity.account, vouched.groups or frozenset()
    before = set(account.groups.filter(provider=provider).values_list("name", flat=True))
    if before != names:
        Group.objects.bulk_create(
            (Group(provider=provider, name=name) for name in names - before), ignore_conflicts=True
        )
        account.groups.set(provider.groups.filter(name__in=names))
        old, new = {"groups": sorted(before - names)}, {"groups": sorted(names - before)}
        audit.record(Principal(account, (), address), "person.groups", account.name, Scope.objects.site(), old, new)
    Identity.objects.filter(pk=identity.pk).update(groups_at=vouched.at, has_too_many_groups=False)
