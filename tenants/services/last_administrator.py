"""Refuses any change that would leave the site without an administrator who can sign in."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from enum import IntEnum

from django.db.models import QuerySet

from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR
from tenants.models import Account, Grant, Identity, Installation, Provider
from tenants.models.accounts import holding_any
from turnwell.errors import Conflict


class SignInAbility(IntEnum):
    NONE = 0  # they can sign in only with a one-time link
    UNTRIED = 1  # a provider has their domain, but they have never signed in through it
    PROVEN = 2


@contextmanager
def keeping_an_administrator(
    principal: Principal, *, advice: str = "", needs_proof: bool = False, unlinked_issuers: Collection[str] = ()
) -> Iterator[None]:
    """Wraps a change, inside its transaction and the site's lock, and raises `Conflict` if it locks the site.

    With `needs_proof`, an untried way to sign in cannot replace a proven one. `unlinked_issuers` are the issuers whose
    identities the change makes useless. A server command is not checked, since whoever runs one can make a link.
    """
    if not principal.account and not principal.scim_provider:
        yield
        return
    had_any = _administrators(permanent=False).exists()
    had_permanent = _administrators(permanent=True).exists()
    before = best_sign_in_ability(permanent=had_permanent)
    yield
    if had_any and not _administrators(permanent=had_permanent).exists():
        raise Conflict(
            "That would remove the only administrator. First give somebody else that role, with no end date."
        )
    after = best_sign_in_ability(permanent=had_permanent, unlinked_issuers=unlinked_issuers)
    needed = SignInAbility.PROVEN if needs_proof else SignInAbility.UNTRIED
    if before is SignInAbility.PROVEN and after < needed:
        advice = advice or "First have another administrator sign in through a provider, or set a password."
        raise Conflict(f"That would lock you out: no administrator could sign in afterwards. {advice}")


def require_not_last_administrator(principal: Principal, person: Account) -> None:
    """Call before ending a person's sessions and tokens, which may be the only access that any administrator has."""
    if not principal.account or best_sign_in_ability() is not SignInAbility.NONE:
        return
    if not _administrators(permanent=False).exclude(pk=person.pk).exists():
        raise Conflict(
            f"That would lock you out: {person.name} is the only administrator, and could not sign in again. "
            "First make another administrator."
        )


def best_sign_in_ability(*, permanent: bool = False, unlinked_issuers: Collection[str] = ()) -> SignInAbility:
    """The best that any administrator has. With `permanent`, only those count whose role has no end."""
    abilities = sign_in_abilities(_administrators(permanent=permanent), unlinked_issuers)
    return max(abilities.values(), default=SignInAbility.NONE)


def sign_in_abilities(
    people: QuerySet[Account], unlinked_issuers: Collection[str] = ()
) -> dict[Account, SignInAbility]:
    installation = Installation.objects.get()
    providers = list(Provider.objects.all())
    working_issuers = {provider.issuer for provider in providers}.difference(unlinked_issuers)
    issuers = dict(Identity.objects.filter(account__in=people).values_list("account", "issuer"))

    def ability_of(person: Account) -> SignInAbility:
        if person.pk in issuers:
            return SignInAbility.PROVEN if issuers[person.pk] in working_issuers else SignInAbility.NONE
        if has_working_password(person, installation):
            return SignInAbility.PROVEN
        if any(provider.owns(person.name) for provider in providers):
            return SignInAbility.UNTRIED
        return SignInAbility.NONE

    return {person: ability_of(person) for person in people}


def has_working_password(person: Account, installation: Installation) -> bool:
    has_password = bool(person.password) and person.has_usable_password()
    lacks_second_factor = installation.require_totp and not person.totp_sealed
    return installation.passwords and has_password and not lacks_second_factor


def _administrators(*, permanent: bool) -> QuerySet[Account]:
    """Only people count: a service account cannot sign in, and ends with its sponsor."""
    grants = Grant.objects.in_force().filter(role=ADMINISTRATOR.name)
    if permanent:
        grants = grants.filter(until=None)
    return Account.objects.people().filter(holding_any(grants), is_active=True)
