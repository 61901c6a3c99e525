"""The pools' queues, and what the scheduler remembers from one scheduling cycle to the next."""

from typing import Self

from django.db import models
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from workloads.models.workloads import Workload
from workloads.specs.states import State


class ReservationKind(models.TextChoices):
    """How room on nodes is reserved for a queued workload."""

    CLAIM = "claim"  # a nomination: other workloads are being preempted for it
    HOLD = "hold"  # the room is kept for it as it comes free


class QueueEntryQuerySet(models.QuerySet["QueueEntry"]):
    def visible_to(self, principal: Principal) -> Self:
        """The state is named so that the database need not go through the projects' whole history."""
        if principal.can_everywhere(Permission.VIEW):
            return self.all()
        return self.filter(principal.where(Permission.VIEW, "workload__project"), workload__state=State.QUEUED)

    def leading(self) -> Self:
        """One entry for each queued workload: that of the first of its pools which could ever run it."""
        later = QueueEntry.objects.filter(leads=True, position__gt=0).filter(
            workload=OuterRef("workload"), position__gt=OuterRef("position")
        )
        return self.filter(~Exists(later), is_open=True, leads=True)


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
    gpu_index = models.PositiveSmallIntegerField(null=True, default=None)  # of a nominated part, as on an attempt
    # Ids of workloads. For a hold, those that backfill it; for a nomination, those whose holds it may owe room to.
    related_ids = models.JSONField(default=list)
    hold_granted_at = models.FloatField(null=True, default=None)  # as a Unix timestamp

    objects = QueueEntryQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["pool"], condition=~Q(reservation_kind=""), name="entries_with_reservations"),
            models.Index(
                fields=["pool"], condition=Q(guaranteed_since__isnull=False), name="entries_within_guarantees"
            ),
        ]


class QueueStatus(models.Model):
    """A pool's queue as a whole, as it was last recorded."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    at = models.DateTimeField(default=timezone.now)
    version = models.BigIntegerField(default=0)  # of the pool's journal, at that time
    left_out = models.JSONField(default=list)  # the workloads that may not start for now, and so count as no demand
    totals = models.JSONField(default=list)  # `QueueTotal`s of the others, without those that have a reservation

    class Meta:
        db_table = "workloads_lineup"


class QueuePage(models.Model):
    """The positions of a pool's queued workloads in a range of ids. The pool's pages cover all ids between them.

    A start moves all that are behind it, so a row for each workload would be dear to write, and one for the whole pool
    dear to read.
    """

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+")
    first_id = models.BigIntegerField()
    last_id = models.BigIntegerField()
    queue_length = models.PositiveIntegerField()
    positions = models.JSONField()  # by workload id: its place, and its estimated start as a Unix timestamp or None


class LastStart(models.Model):
    """When a person's work last started in a project. Of teammates who hold equally much, the other one goes next."""

    pool = models.ForeignKey(Pool, models.CASCADE, related_name="+", db_index=False)
    project_id = models.BigIntegerField()
    person_id = models.BigIntegerField()
    at = models.FloatField()  # as a Unix timestamp

    class Meta:
        constraints = [models.UniqueConstraint(fields=["pool", "project_id", "person_id"], name="last_start_is_unique")]


class Borrowing(models.Model):
    """Each branch's recent borrowing in a pool, as of one moment. The attempts since then bring it up to date."""

    pool = models.OneToOneField(Pool, models.CASCADE, related_name="+")
    at = models.DateTimeField()
    recent = models.JSONField(default=dict)  # by the id of a department or project
