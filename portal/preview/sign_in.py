"""Who can no longer sign in, or reach the portal, after a change."""

from collections.abc import Collection, Iterator
from datetime import timedelta

from django.utils import timezone

from tenants.models import Account, AuditEntry, Installation, Provider
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from tenants.services.access import is_address_allowed
from tenants.services.lockout import SignInAbility, sign_in_abilities

_RECENT = timedelta(days=30)


class SignInWatcher:
    def __init__(self) -> None:
        self._settings = Installation.objects.get()
        self._able = _able_to_sign_in()
        self._subject_claims = _subject_claims()

    def effects(self) -> Iterator[Effect]:
        settings = Installation.objects.get()
        # Under another subject claim, everybody arrives as a stranger.
        able = _able_to_sign_in([issuer for issuer, _ in self._subject_claims - _subject_claims()])
        shut_out = sorted(name for key, name in self._able.items() if key not in able)
        if shut_out:
            detail = f"{summarize_labels(shut_out)} could no longer sign in as they do now."
            yield Effect(EffectKind.ACCESS, detail, frozenset(shut_out))
        if settings.allow and settings.allow != self._settings.allow:
            yield from self._callers_outside(settings.allow)

    def _callers_outside(self, ranges: list[str]) -> Iterator[Effect]:
        recent = AuditEntry.objects.filter(at__gte=timezone.now() - _RECENT, account__is_active=True)
        callers = recent.exclude(address=None).values_list("account__name", "address").distinct()
        refused = sorted(
            f"{name} at {address}"
            for name, address in callers
            if is_address_allowed(address, self._settings.allow) and not is_address_allowed(address, ranges)
        )
        if refused:
            detail = (
                f"These have called in the last {_RECENT.days} days, and would be refused: {summarize_labels(refused)}."
            )
            yield Effect(EffectKind.ACCESS, detail, frozenset(refused))


def _able_to_sign_in(unlinked_issuers: Collection[str] = ()) -> dict[int, str]:
    """The names of the people whom a provider knows, or who have a password that the site accepts."""
    ways = sign_in_abilities(Account.objects.people().filter(is_active=True), unlinked_issuers)
    return {person.pk: person.name for person, way in ways.items() if way is SignInAbility.PROVEN}


def _subject_claims() -> set[tuple[str, str]]:
    return set(Provider.objects.values_list("issuer", "subject_claim"))
