"""What holds for a stretch of time. The clock alone says whether it does, so it is right after any outage."""

from datetime import UTC, datetime
from typing import Self, TypeVar

from django.db import models
from django.db.models import Q
from django.utils import timezone

from tenants.models import Account, Scope

M = TypeVar("M", bound=models.Model)


def format_utc(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


class TimedChangeQuerySet(models.QuerySet[M]):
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
    def home(self) -> Scope:
        """Whose audit log tells of it."""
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
        return f"from {format_utc(self.starts_at)} {self.until}" if self.state == self.State.SCHEDULED else self.until


in_utc = format_utc  # MOVED
