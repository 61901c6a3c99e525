from datetime import timedelta

from django.db import models
from django.utils import timezone


class LeasedEndpoint(models.Model):
    """A receiver, to which one thread at a time sends. It is held by the clock, so a dead worker's hold runs out."""

    held_until = models.DateTimeField(default=timezone.now)
    rests_until = models.DateTimeField(default=timezone.now)  # nothing is sent to it before
    check_at = models.DateTimeField(default=timezone.now)  # no worker is woken for it before
    failures = models.PositiveIntegerField(default=0)  # in a row
    error = models.TextField(blank=True)  # of the last try

    class Meta:
        abstract = True

    @classmethod
    def hold(cls, pk: int, length: timedelta) -> bool:
        now = timezone.now()
        free = cls._default_manager.filter(pk=pk, held_until__lte=now, rests_until__lte=now)
        return bool(free.update(held_until=now + length, check_at=now + length))

    def release(self, rest: timedelta = timedelta(), **values: object) -> None:
        now = timezone.now()
        own = type(self)._default_manager.filter(pk=self.pk, held_until=self.held_until)
        own.update(held_until=now, rests_until=now + rest, check_at=now + rest, **values)

    def rouse(self, **values: object) -> None:
        """Ends its rest."""
        now = timezone.now()
        type(self)._default_manager.filter(pk=self.pk).update(rests_until=now, check_at=now, **values)
