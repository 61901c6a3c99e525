"""Limits on what may be tried before signing in. They are counted in the database, so all processes share them."""

import hashlib
import ipaddress
from dataclasses import dataclass

from django.db.models import F
from django.utils import timezone

from tenants.models import RateLimitCounter
from turnwell.errors import TooMany
from turnwell.quantities import format_duration


@dataclass(frozen=True)
class RateLimit:
    """At most `limit` tries by one caller in a fixed window of time."""

    name: str  # completes "There have been too many ..."
    limit: int
    window_seconds: int

    def allows(self, caller: str | None) -> bool:
        """Counts one more try. Call it outside any transaction that a refusal would roll back."""
        key = self._key(caller)
        window_end = int(timezone.now().timestamp() // self.window_seconds + 1) * self.window_seconds
        RateLimitCounter.objects.get_or_create(key=key, ends=window_end)
        below_limit = RateLimitCounter.objects.filter(key=key, ends=window_end, count__lt=self.limit)
        return bool(below_limit.update(count=F("count") + 1))

    def require(self, caller: str | None) -> None:
        if not self.allows(caller):
            wait_seconds = int(self.window_seconds - timezone.now().timestamp() % self.window_seconds) + 1
            detail = f"There have been too many {self.name}. Try again in {format_duration(wait_seconds, 1)}."
            raise TooMany(detail, wait_seconds)

    def refund(self, caller: str | None) -> None:
        """Takes back a try that succeeded. Tries are counted first, so that many at once cannot pass the limit."""
        RateLimitCounter.objects.filter(key=self._key(caller), count__gt=0).update(count=F("count") - 1)

    def _key(self, caller: str | None) -> str:
        return hashlib.sha256(f"{self.name}:{caller}".encode(errors="replace")).hexdigest()


def network_of(address: str | None) -> str | None:
    """What an address is counted as. One IPv6 host has a whole /64 to choose from."""
    if address and ":" in address:
        return str(ipaddress.ip_network(f"{address}/64", strict=False))
    return address


def forget_old_tallies() -> None:
    """Deletes the counters of past windows. This is a periodic task, so its name is a metric label."""
    RateLimitCounter.objects.filter(ends__lt=timezone.now().timestamp()).delete()


PASSWORDS_FOR_ACCOUNT = RateLimit("failed sign-ins for this account", limit=10, window_seconds=900)
PASSWORDS_FROM_ADDRESS = RateLimit("failed sign-ins from your address", limit=100, window_seconds=900)
SIGN_INS = RateLimit("sign-ins from your address", limit=600, window_seconds=60)
LOGIN_CODES = RateLimit("wrong codes", limit=10, window_seconds=900)
REFUSALS_ONE_BY_ONE = RateLimit("refusals", limit=60, window_seconds=86400)
KINDS_OF_REFUSAL = RateLimit("kinds of refusal", limit=20, window_seconds=3600)
