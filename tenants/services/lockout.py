"""No change may leave the site without an administrator who can sign in."""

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
    NONE = 0  # only with a one-time link
    UNTRIED = 1  # a provider has their domain, but has never vouched for them
    PROVEN = 2


@contextmanager
def keeping_an_administrator(
    principal: Principal, *, advice: str = "", needs_proof: bool = False, unlinked_issuers: Collection[str] = ()
) -> Iterator[None]:
    """Goes around a change, inside its transaction and the site's lock.

    With `needs_proof`, an untried way in cannot replace a proven one. `unlinked_issuers` are those whose identities
    the change makes useless. Whoever runs a server command can always make a link, so only accounts are held to this.
    """
    if not principal.account:
        yield
        return
    had_any = _administrators(lasting=False).exists()
    had_lasting = _administrators(lasting=True).exists()
    before = best_way_in(lasting=had_lasting)
    yield
    if had_any and not _administrators(lasting=had_lasting).exists():
        raise Conflict(
            "That would remove the only administrator. First give somebody else that role, with no end date."
        )
    after = best_way_in(lasting=had_lasting, unlinked_issuers=unlinked_issuers)
    if before is SignInAbility.PROVEN and after < (SignInAbility.PROVEN if needs_proof else SignInAbility.UNTRIED):
        advice = advice or "First have another administrator sign in through a provider, or set a password."
        raise Conflict(f"That would lock you out: no administrator could sign in afterwards. {advice}")


def require_not_the_last_way_in(principal: Principal, person: Account) -> None:
    """Call before ending a person's sessions and tokens, which may be all that the administrators have."""
    if not principal.account or best_way_in() is not SignInAbility.NONE:
        return
    if not _administrators(lasting=False).exclude(pk=person.pk).exists():
        raise Conflict(
            f"That would lock you out: {person.name} is the only administrator, and could not sign in again. "
            "First make another administrator."
        )


def best_way_in(*, lasting: bool = False, unlinked_issuers: Collection[str] = ()) -> SignInAbility:
    """Of any administrator."""
    ways = sign_in_abilities(_administrators(lasting=lasting), unlinked_issuers)
    return max(ways.values(), default=SignInAbility.NONE)


def has_working_password(person: Account, installation: Installation) -> bool:
    has_second_factor = bool(person.totp_sealed) or not installation.require_totp
    return installation.passwords and bool(person.password) and person.has_usable_password() and has_second_factor


def _administrators(*, lasting: bool) -> QuerySet[Account]:
    """People only: a service account cannot sign in, and ends with its sponsor."""
    grants = Grant.objects.in_force().filter(role=ADMINISTRATOR.name)
    return Account.objects.people().filter(
        holding_any(grants.filter(until=None) if lasting else grants), is_active=True
    )


def sign_in_abilities(
    people: QuerySet[Account], unlinked_issuers: Collection[str] = ()
) -> dict[Account, SignInAbility]:
    installation = Installation.objects.get()
    providers = list(Provider.objects.all())
    working_issuers = {provider.issuer for provider in providers}.difference(unlinked_issuers)
    issuers = dict(Identity.objects.filter(account__in=people).values_list("account", "issuer"))
    ways = {}
    for person in people:
        if person.pk in issuers:
            ways[person] = SignInAbility.PROVEN if issuers[person.pk] in working_issuers else SignInAbility.NONE
        elif has_working_password(person, installation):
            ways[person] = SignInAbility.PROVEN
        elif any(provider.owns(person.name) for provider in providers):
            ways[person] = SignInAbility.UNTRIED
        else:
            ways[person] = SignInAbility.NONE
    return ways


WayIn = SignInAbility  # MOVED

ways_in = sign_in_abilities  # MOVED
