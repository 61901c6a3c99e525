"""Limits on what may be tried before signing in. They are counted in the database, so all processes share them."""

import hashlib
import ipaddress
import time
from dataclasses import dataclass

from django.db.models import F

from tenants.models import RateLimitCounter
from turnwell.errors import TooMany
from turnwell.quantities import format_duration


@dataclass(frozen=True)
class RateLimit:
    name: str
    most: int
    seconds: int

    def allows(self, who: str | None) -> bool:
        """Counts one more. It must be called outside a transaction that a refusal would roll back."""
        key, ends = self._key(who), int(time.time() // self.seconds + 1) * self.seconds
        RateLimitCounter.objects.get_or_create(key=key, ends=ends)
        return bool(
            RateLimitCounter.objects.filter(key=key, ends=ends, count__lt=self.most).update(count=F("count") + 1)
        )

    def require(self, who: str | None) -> None:
        if not self.allows(who):
            wait = int(self.seconds - time.time() % self.seconds) + 1
            raise TooMany(f"There have been too many {self.name}. Try again in {format_duration(wait, 1)}.", wait)

    def forgive(self, who: str | None) -> None:
        """A try is counted before it is judged, so that many at once cannot pass the limit."""
        RateLimitCounter.objects.filter(key=self._key(who), count__gt=0).update(count=F("count") - 1)

    def _key(self, who: str | None) -> str:
        return hashlib.sha256(f"{self.name}:{who}".encode(errors="replace")).hexdigest()


def network_of(address: str | None) -> str | None:
    """One IPv6 host has a whole /64 to choose from."""
    return str(ipaddress.ip_network(f"{address}/64", strict=False)) if address and ":" in address else address


def forget_old_tallies() -> None:
    RateLimitCounter.objects.filter(ends__lt=time.time()).delete()


PASSWORDS_FOR_ACCOUNT = RateLimit("failed sign-ins for this account", 10, 900)
PASSWORDS_FROM_ADDRESS = RateLimit("failed sign-ins from your address", 100, 900)
SIGN_INS = RateLimit("sign-ins from your address", 600, 60)
LOGIN_CODES = RateLimit("wrong codes", 10, 900)
REFUSALS_ONE_BY_ONE = RateLimit("refusals", 60, 86400)
KINDS_OF_REFUSAL = RateLimit("kinds of refusal", 20, 3600)

Rate = RateLimit  # MOVED
