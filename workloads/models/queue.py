"""The pools' queues, and what the scheduler remembers from one scheduling cycle to the next."""

from django.db import models
from django.utils import timezone

from quotas.models import Pool
from workloads.models.workloads import Workload


class ReservationKind(models.TextChoices):
    """How room on nodes is reserved for a queued workload."""

    CLAIM = "claim"  # a nomination: other workloads are being preempted for it
    HOLD = "hold"  # the room is kept for it as it comes free


class QueueEntry(models.Model):
    """A queued workload's place in one of its pools. It opens once the preferred pool has passed the workload over."""

    workload = models.ForeignKey(Workload, models.CASCADE, related_name="+")
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="queue")
    position = models.PositiveSmallIntegerField()
    is_open = models.BooleanField()
    leads = models.BooleanField(default=True)  # no earlier pool could ever run it
    since = models.DateTimeField(default=timezone.now)
    # Since when the workload has fitted the unused part of its project's guarantee, while it does.
    guaranteed_since = models.DateTimeField(null=True, default=None)

    reservation_kind = models.CharField(max_length=8, choices=ReservationKind, blank=True)
    nodes = models.JSONField(default=list)  # the reserved nodes, one for each member
    # Ids of workloads. For a hold, those that backfill it; for a nomination, those whose holds it may owe room to.
    related_ids = models.JSONField(default=list)


class QueueStatus(models.Model):
    """A pool's queue after the last scheduling cycle. It is one row, because every start moves all that are behind."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    order = models.JSONField(default=list)  # workloads' ids
    left_out = models.JSONField(default=list)  # those that may not start for now, and so count as no demand
    estimates = models.JSONField(default=dict)  # estimated starts by workload, in seconds since 1970

    class Meta:
        db_table = "workloads_lineup"


class Borrowing(models.Model):
    """Each branch's recent borrowing in a pool, as of one moment. The attempts since then bring it up to date."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    at = models.DateTimeField()
    recent = models.JSONField(default=dict)  # by the id of a department or project
