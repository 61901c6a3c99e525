"""The lease that lets one thread at a time send to a webhook, a mailbox or a Slack address."""

from datetime import timedelta

from django.db import models
from django.utils import timezone


class LeasedEndpoint(models.Model):
    """A destination of outgoing calls. The lease expires by the clock, so a dead worker cannot block it for good."""

    leased_until = models.DateTimeField(default=timezone.now)  # when the lease expires
    backoff_until = models.DateTimeField(default=timezone.now)  # the backoff: nothing is sent before this time
    check_at = models.DateTimeField(default=timezone.now)  # no sending task is enqueued before this time
    failures = models.PositiveIntegerField(default=0)  # consecutive ones
    error = models.TextField(blank=True)  # why the last try failed

    class Meta:
        abstract = True

    @classmethod
    def acquire_lease(cls, pk: int, duration: timedelta) -> bool:
        """Returns False if another thread has the lease, or the endpoint is backing off."""
        now = timezone.now()
        available = cls._default_manager.filter(pk=pk, leased_until__lte=now, backoff_until__lte=now)
        return bool(available.update(leased_until=now + duration, check_at=now + duration))

    def release_lease(self, backoff: timedelta = timedelta(), **fields: object) -> None:
        """Also saves `fields`. Does nothing if the lease has expired and another thread has acquired it."""
        now = timezone.now()
        still_leased = type(self)._default_manager.filter(pk=self.pk, leased_until=self.leased_until)
        still_leased.update(leased_until=now, backoff_until=now + backoff, check_at=now + backoff, **fields)

    def end_backoff(self, **fields: object) -> None:
        """Also saves `fields`."""
        now = timezone.now()
        type(self)._default_manager.filter(pk=self.pk).update(backoff_until=now, check_at=now, **fields)
