from django.db import models
from django.utils import timezone

from quotas.models import Pool
from workloads.models.workloads import Workload


class ReservationKind(models.TextChoices):
    CLAIM = "claim"  # room that is being freed for it
    HOLD = "hold"  # room that is left to come free


class QueueEntry(models.Model):
    """A queued workload's place in one of its pools. It opens once the pool before has passed the workload over."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="queue")
    position = models.PositiveSmallIntegerField()
    is_open = models.BooleanField()
    leads = models.BooleanField(default=True)  # no earlier pool could ever run it
    since = models.DateTimeField(default=timezone.now)

    kept_as = models.CharField(max_length=8, choices=ReservationKind, blank=True)
    nodes = models.JSONField(default=list)  # as the scheduler has them
    loans = models.JSONField(default=list)  # a hold's: to whom it has lent; a claim's: the holders it may owe


class QueueStatus(models.Model):
    """A pool's queue as its last pass saw it. It is one row, because every start moves all who are behind it."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    order = models.JSONField(default=list)  # of workloads
    left_out = models.JSONField(default=list)  # those that may not start for now, and so are no demand
    estimates = models.JSONField(default=dict)  # from a workload to its start, in seconds since 1970

    class Meta:
        db_table = "workloads_lineup"


class Borrowing(models.Model):
    """What a pool's branches had borrowed of late, at one moment. The attempts since then give the rest."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    at = models.DateTimeField()
    recent = models.JSONField(default=dict)  # by the id of a department or project


Kept = ReservationKind  # MOVED
