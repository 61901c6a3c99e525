"""Who can no longer sign in, or reach the portal, after a change."""

from collections.abc import Iterator
from datetime import timedelta

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.db.models import Q
from django.utils import timezone

from tenants.effects import Effect, EffectKind, some_of
from tenants.models import Account, AuditEntry, Identity, Installation
from tenants.services.access import is_allowed

_RECENT = timedelta(days=30)


class SignInWatcher:
    def __init__(self) -> None:
        self._settings = Installation.objects.get()
        self._able = _able_to_sign_in(self._settings)

    def effects(self) -> Iterator[Effect]:
        settings = Installation.objects.get()
        able = _able_to_sign_in(settings)
        shut_out = sorted(name for key, name in self._able.items() if key not in able)
        if shut_out:
            detail = f"{some_of(shut_out)} could no longer sign in as they do now."
            yield Effect(EffectKind.ACCESS, detail, frozenset(shut_out))
        if settings.allow and settings.allow != self._settings.allow:
            yield from self._callers_outside(settings.allow)

    def _callers_outside(self, ranges: list[str]) -> Iterator[Effect]:
        recent = AuditEntry.objects.filter(at__gte=timezone.now() - _RECENT, account__is_active=True)
        callers = recent.exclude(address=None).values_list("account__name", "address").distinct()
        refused = sorted(
            f"{name} at {address}"
            for name, address in callers
            if is_allowed(address, self._settings.allow) and not is_allowed(address, ranges)
        )
        if refused:
            detail = f"These have called in the last {_RECENT.days} days, and would be refused: {some_of(refused)}."
            yield Effect(EffectKind.ACCESS, detail, frozenset(refused))


def _able_to_sign_in(settings: Installation) -> dict[int, str]:
    """The names of the people who have an identity at a provider, or a password that the site accepts."""
    has_a_way = Q(pk__in=Identity.objects.values("account"))
    if settings.passwords:
        has_password = ~Q(password="") & ~Q(password__startswith=UNUSABLE_PASSWORD_PREFIX)
        has_a_way |= (has_password & ~Q(totp_sealed="")) if settings.require_totp else has_password
    return dict(Account.objects.people().filter(has_a_way, is_active=True).values_list("pk", "name"))
