"""Finds who can no longer sign in, or reach the portal, after a change."""

from collections.abc import Collection, Iterator
from datetime import timedelta

from django.utils import timezone

from tenants.models import Account, AuditEntry, Installation, Provider
from tenants.selectors.effects import Effect, EffectKind, summarize_labels
from tenants.services.access import is_address_allowed
from tenants.services.last_administrator import SignInAbility, sign_in_abilities

_RECENT_PERIOD = timedelta(days=30)


class SignInWatcher:
    def __init__(self) -> None:
        self._allowed_ranges_before = Installation.objects.get().allow
        self._people_before = _people_able_to_sign_in()
        self._subject_claims_before = _subject_claims()

    def effects(self) -> Iterator[Effect]:
        allowed_ranges = Installation.objects.get().allow
        # Once a provider's subject claim has changed, none of its people matches their account any more.
        unlinked_issuers = [issuer for issuer, _ in self._subject_claims_before - _subject_claims()]
        people = _people_able_to_sign_in(unlinked_issuers)
        locked_out = sorted(name for account_id, name in self._people_before.items() if account_id not in people)
        if locked_out:
            detail = f"{summarize_labels(locked_out)} could no longer sign in as they do now."
            yield Effect(EffectKind.ACCESS, detail, frozenset(locked_out))
        if allowed_ranges and allowed_ranges != self._allowed_ranges_before:
            yield from self._describe_refused_callers(allowed_ranges)

    def _describe_refused_callers(self, ranges: list[str]) -> Iterator[Effect]:
        recent = AuditEntry.objects.filter(at__gte=timezone.now() - _RECENT_PERIOD, account__is_active=True)
        callers = recent.exclude(address=None).values_list("account__name", "address").distinct()
        refused = sorted(
            f"{name} at {address}"
            for name, address in callers
            if is_address_allowed(address, self._allowed_ranges_before) and not is_address_allowed(address, ranges)
        )
        if refused:
            summary = summarize_labels(refused)
            detail = f"These have called in the last {_RECENT_PERIOD.days} days, and would be refused: {summary}."
            yield Effect(EffectKind.ACCESS, detail, frozenset(refused))


def _people_able_to_sign_in(unlinked_issuers: Collection[str] = ()) -> dict[int, str]:
    """By account id, the names of the people whom a provider knows, or who have a password that the site accepts."""
    abilities = sign_in_abilities(Account.objects.people().filter(is_active=True), unlinked_issuers)
    return {person.pk: person.name for person, ability in abilities.items() if ability is SignInAbility.PROVEN}


def _subject_claims() -> set[tuple[str, str]]:
    return set(Provider.objects.values_list("issuer", "subject_claim"))
