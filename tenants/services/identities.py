"""Finds or creates the account for a provider's verified claims. Browser sign-ins and access tokens both end here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto

from django.db import transaction
from django.db.models import Q
from django.urls import reverse

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Grant, Identity, Provider, ScimUser, Scope
from tenants.services import audit
from tenants.services.group_memberships import lock_identities, sync_memberships
from tenants.services.notices import NoticeKind, accounts_permitted, send_notice
from tenants.services.provisioned_accounts import account_to_take_up, attach_account, find_provisioned_user
from turnwell.errors import Forbidden

_OVERAGE_ADVICE = "The provider can be set to send only the groups that are assigned to this application."


class GroupsOmission(Enum):
    """Why a provider has sent no groups."""

    MISSING = auto()
    TOO_MANY = auto()


@dataclass(frozen=True)
class VerifiedClaims:
    subject: str
    email: str  # empty unless the provider has verified it, or is trusted without that
    title: str
    groups: frozenset[str] | None  # None if the provider did not say
    at: datetime  # when the provider issued the claims
    # Those of `uid`, `gid` and `groups` that the provider sent. None stands for a value that cannot be used.
    run_as: Mapping[str, int | list[int] | None] = field(default_factory=dict)
    groups_omission: GroupsOmission | None = None
    object_id: str = ""  # Entra ID's, which names the person also where the subject is another application's


def account_for_claims(
    provider: Provider, claims: VerifiedClaims, address: str | None, *, by_access_token: bool = False
) -> Account:
    """Only the issuer and the subject say who somebody is. The email address serves once, to accept an invitation."""
    is_same = Q(subject=claims.subject)
    if claims.object_id:
        is_same |= Q(object_id=claims.object_id)
    identities = Identity.objects.select_related("account").filter(is_same, issuer=provider.issuer)
    identity = identities.first()
    claims = _with_implied_groups(provider, claims, by_access_token=by_access_token)
    if not identity or _has_newer_groups(identity, claims):
        with transaction.atomic():
            lock_identities(provider)
            identity = identities.first() or _link_identity(provider, claims, address)
            if _has_newer_groups(identity, claims):
                _update_groups(provider, identity, claims, address)
    if claims.object_id and not identity.object_id:
        Identity.objects.filter(pk=identity.pk).update(object_id=claims.object_id)
    if not identity.account.is_active:
        if ScimUser.objects.filter(account=identity.account, has_deactivated_account=True).exists():
            raise Forbidden(f"Provider {provider.name} has disabled {identity.account.name}. Ask whoever runs it.")
        raise Forbidden(f"The account {identity.account.name} is deactivated. An administrator can activate it again.")
    if by_access_token and identity.access_ended_at and claims.at < identity.access_ended_at:
        raise Forbidden("This token dates from before your access here was ended. Get a new one from the provider.")
    if claims.groups_omission is GroupsOmission.TOO_MANY and not identity.has_too_many_groups:
        _report_overage(provider, identity)
    changes_run_as = claims.at == identity.signed_in_at and identity.run_as != _merged_run_as(identity, claims)
    if claims.at > identity.signed_in_at or changes_run_as:
        _record_sign_in(identity, claims, address)
    return identity.account


def _with_implied_groups(provider: Provider, claims: VerifiedClaims, *, by_access_token: bool) -> VerifiedClaims:
    """Many providers leave out an empty claim. So once a provider has sent groups, a missing claim means none.

    Many also put groups only into ID tokens, so sign-ins and access tokens are tracked apart.
    """
    column = "sends_groups_in_access_tokens" if by_access_token else "sends_groups_at_sign_in"
    sends_groups = getattr(provider, column)
    if claims.groups is not None and not sends_groups:
        Provider.objects.filter(pk=provider.pk).update(**{column: True})
    if claims.groups_omission is GroupsOmission.MISSING and sends_groups:
        return replace(claims, groups=frozenset())
    return claims


@transaction.atomic
def _report_overage(provider: Provider, identity: Identity) -> None:
    is_first_time = Identity.objects.filter(pk=identity.pk, has_too_many_groups=False).update(has_too_many_groups=True)
    if not is_first_time:
        return
    account = identity.account
    detail = (
        f"Provider {provider.name} left out the groups of {account.name}, who has too many. Their groups here stay as "
        f"they were, and may be out of date. {_OVERAGE_ADVICE}"
    )
    administrators = accounts_permitted(Permission.MANAGE_SITE, Scope.objects.site())
    send_notice(administrators, NoticeKind.ACCESS, detail, reverse("person", args=[account.pk]))


def _merged_run_as(identity: Identity, claims: VerifiedClaims) -> dict[str, int | list[int]]:
    """A claim that was not sent keeps its stored value. One that is empty or unusable removes it."""
    return {name: value for name, value in {**identity.run_as, **claims.run_as}.items() if value}


@transaction.atomic
def _record_sign_in(identity: Identity, claims: VerifiedClaims, address: str | None) -> None:
    run_as = _merged_run_as(identity, claims)
    Identity.objects.filter(pk=identity.pk, signed_in_at__lte=claims.at).update(signed_in_at=claims.at, run_as=run_as)
    if run_as != identity.run_as:
        audit.record_own_action(identity.account, address, "person.run-as", old=identity.run_as, new=run_as)


def _link_identity(provider: Provider, claims: VerifiedClaims, address: str | None) -> Identity:
    """Handles a first sign-in, which takes up the invitation for that address, or else creates an account."""
    email = claims.email
    if not email:
        raise Forbidden(
            f"Provider {provider.name} sent no verified email address, which a first sign-in needs. An administrator "
            "can have it send `email` and `email_verified`, or set the provider's `email_claim` or `trust_email`."
        )
    if not provider.owns(email):
        raise Forbidden(f"{email} is not in the domains of provider {provider.name}. Sign in with an address that is.")
    provisioned = find_provisioned_user(provider, email, (claims.subject, claims.object_id))
    account = account_to_take_up(provisioned, email)
    if not account:
        if not provisioned:
            _require_role_through_group(provider, claims)
        account = Account(kind=Account.Kind.PERSON, name=email)
    elif Identity.objects.filter(account=account).exists():
        raise Forbidden(
            f"The account {email} belongs to another identity than the one that signed in. If that is the same person, "
            "an administrator can reset the account's sign-in. If the address was passed on, they can change it there."
        )
    # An earlier password would still let the person in after the provider has disabled them.
    account.set_unusable_password()
    account.title = account.title or claims.title
    account.save()
    new = {"provider": provider.name, "subject": claims.subject}
    principal = Principal(account, (), address)
    audit.record(principal, "person.link", account.name, Scope.objects.site(), new=new)
    if provisioned and not provisioned.account and not ScimUser.objects.filter(account=account).exists():
        attach_account(principal, provisioned, account)
    return Identity.objects.create(
        account=account,
        issuer=provider.issuer,
        subject=claims.subject,
        object_id=claims.object_id,
        claimed_groups=[],
        signed_in_at=claims.at,
    )


def _require_role_through_group(provider: Provider, claims: VerifiedClaims) -> None:
    if claims.groups_omission is GroupsOmission.TOO_MANY:
        raise Forbidden(
            f"{claims.email} has no role here, and is in too many groups for the provider to send them. Tell an "
            f"administrator. {_OVERAGE_ADVICE}"
        )
    if not Grant.objects.in_force().filter(group__provider=provider, group__name__in=claims.groups or ()).exists():
        cause = "the provider sent no groups" if claims.groups is None else "none of its groups has one"
        raise Forbidden(f"{claims.email} has no role here, and {cause}. Ask a project's administrator for one.")


def _has_newer_groups(identity: Identity, claims: VerifiedClaims) -> bool:
    """An old token must not bring back a group that newer claims have taken away."""
    return claims.groups is not None and (not identity.groups_at or claims.at > identity.groups_at)


def _update_groups(provider: Provider, identity: Identity, claims: VerifiedClaims, address: str | None) -> None:
    claimed = sorted(claims.groups or ())
    row = Identity.objects.filter(pk=identity.pk)
    row.update(claimed_groups=claimed, groups_at=claims.at, has_too_many_groups=False)
    if claimed != identity.claimed_groups:
        sync_memberships(Principal(identity.account, (), address), provider, [identity.account_id])
