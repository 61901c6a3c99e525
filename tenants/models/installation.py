"""What belongs to the installation as a whole: its settings, and the counters of its rate limits."""

import math
import secrets
from datetime import datetime, timedelta

from django.db import models

from tenants.models.quantities import SecondsField
from turnwell.quantities import format_duration

DEFAULT_KEYS_LAPSE_SECONDS = 30 * 86400


def random_key(length: int = 10) -> str:
    """A key fit for Kubernetes names. It starts with a letter and has no vowels, so it is no number and no word."""
    letters = "bcdfghjkmnpqrstvwxz"
    alphabets = [letters] + [letters + "23456789"] * (length - 1)
    # One draw for the whole key, since each is a system call.
    number = secrets.randbelow(math.prod(map(len, alphabets)))
    key = ""
    for alphabet in alphabets:
        number, index = divmod(number, len(alphabet))
        key += alphabet[index]
    return key


class LifetimeField(models.PositiveIntegerField):
    @staticmethod
    def format_quantity(seconds: int) -> str:
        return format_duration(seconds) if seconds else "never"


class Installation(models.Model):
    """The site's settings, in a single row. Its `key` labels everything that this portal makes in a cluster."""

    key = models.CharField(max_length=8)
    production = models.BooleanField()

    allow = models.JSONField(default=list)  # address ranges; empty allows any
    passwords = models.BooleanField(default=False)
    require_totp = models.BooleanField(default=False)
    session_lifetime = SecondsField(default=86400)
    keys_lapse_after = LifetimeField(null=True, default=None)  # None for the default, and 0 for never
    # Set by the migration that made tokens lapse by default. None lapses before it, unless a shorter time is chosen.
    lapse_grace_until = models.DateTimeField(null=True)

    outbound_allow = models.JSONField(default=list)  # where users may have the portal call, beside public https

    currency = models.CharField(max_length=3, default="USD")  # of all pools' prices
    hides_checklist = models.BooleanField(default=False)

    # For the audit log.
    noun = "access"
    name = "the site"

    @property
    def seconds_until_keys_lapse(self) -> int:
        """0 for never."""
        return DEFAULT_KEYS_LAPSE_SECONDS if self.keys_lapse_after is None else self.keys_lapse_after

    def keys_lapse_at(self, signed_in_at: datetime) -> datetime | None:
        if not self.seconds_until_keys_lapse:
            return None
        lapse_at = signed_in_at + timedelta(seconds=self.seconds_until_keys_lapse)
        if self.lapse_grace_until and self.seconds_until_keys_lapse >= DEFAULT_KEYS_LAPSE_SECONDS:
            return max(lapse_at, self.lapse_grace_until)
        return lapse_at


class RateLimitCounter(models.Model):
    """How often one caller has tried something, in the window of time that closes at `ends`, a Unix time."""

    key = models.CharField(max_length=64)
    ends = models.PositiveBigIntegerField()
    count = models.PositiveIntegerField(default=0)

    class Meta:
        db_table = "tenants_tally"
        constraints = [models.UniqueConstraint(fields=["key", "ends"], name="tally_is_unique")]
