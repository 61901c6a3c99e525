"""The base of loans and maintenance windows, which hold between two dates.

The clock alone says whether one holds, so the answer is right after any outage.
"""

from datetime import UTC, datetime
from typing import Self, TypeVar

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants.models import Account, Scope

ModelT = TypeVar("ModelT", bound=models.Model)


def format_utc(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


class TimedChangeQuerySet(models.QuerySet[ModelT]):
    def not_over(self, now: datetime | None = None) -> Self:
        return self.filter(Q(ends_at=None) | Q(ends_at__gt=now or timezone.now()), is_cancelled=False)

    def active(self, now: datetime | None = None) -> Self:
        return self.not_over(now).filter(starts_at__lte=now or timezone.now())


class TimedChange(models.Model):
    class State(models.TextChoices):
        SCHEDULED = "scheduled"
        ACTIVE = "active"
        ENDED = "ended"
        CANCELLED = "cancelled"  # before it began

    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True, db_index=True)
    is_cancelled = models.BooleanField(default=False)
    reason = models.TextField(blank=True)
    creator = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")  # None: Turnwell itself
    created_at = models.DateTimeField(default=timezone.now)
    # The last state that the audit log has recorded. It lags behind `state` until the sweep has caught up.
    audited_as = models.CharField(max_length=10, choices=State, default=State.SCHEDULED, db_index=True)

    class Meta:
        abstract = True

    @property
    def noun(self) -> str:
        raise NotImplementedError

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def audit_scope(self) -> Scope:
        """The scope whose audit log records it."""
        return Scope.objects.site()

    @property
    def state(self) -> str:
        now = timezone.now()
        if self.is_cancelled:
            return self.State.CANCELLED
        if self.ends_at and self.ends_at <= now:
            return self.State.ENDED
        return self.State.ACTIVE if self.starts_at <= now else self.State.SCHEDULED

    @property
    def is_over(self) -> bool:
        return self.state in (self.State.ENDED, self.State.CANCELLED)

    @property
    def until(self) -> str:
        return f"until {format_utc(self.ends_at)}" if self.ends_at else "until further notice"

    @property
    def when(self) -> str:
        """Its dates as a phrase, without a start that has passed."""
        return f"from {format_utc(self.starts_at)} {self.until}" if self.state == self.State.SCHEDULED else self.until
