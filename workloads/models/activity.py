"""The latest reading of how busy an attempt's GPUs are."""

from datetime import timedelta
from typing import Self

from django.db import models
from django.db.models.functions import Coalesce
from django.utils import timezone

from workloads.models.attempts import Attempt

FRESH_FOR = timedelta(minutes=2)
# An activity's `gpus`, with a slice or a part of a GPU as that part.
MEASURED_GPUS = Coalesce("attempt__usage_gpus", "gpus", output_field=models.FloatField())


class ActivityQuerySet(models.QuerySet["Activity"]):
    def fresh(self) -> Self:
        return self.filter(at__gt=timezone.now() - FRESH_FOR, attempt__ended_at=None)

    def reset_idleness(self) -> None:
        self.update(idle_since=None, is_warned=False, pause_at=None)


class Activity(models.Model):
    """How busy a running attempt's GPUs are, from 0 to 1, according to its cluster's Prometheus."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="activity")
    at = models.DateTimeField()
    gpus = models.PositiveIntegerField()  # how many were measured
    busy = models.FloatField()
    mean = models.FloatField()  # of `busy`, over this many `readings`
    readings = models.PositiveIntegerField()

    idle_since = models.DateTimeField(null=True)
    is_warned = models.BooleanField(default=False)
    pause_at = models.DateTimeField(null=True)  # the time that the warning gave the owner

    objects = ActivityQuerySet.as_manager()
