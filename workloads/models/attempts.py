"""An attempt: one time that a workload runs, from its admission to its end."""

from datetime import datetime, timedelta
from typing import Any

from django.db import models
from django.db.models import Case, Q, When
from django.db.models.functions import Coalesce
from django.utils import timezone

from quotas.models import Cluster, Pool
from quotas.scheduler.extras import as_extras
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.topology import format_span
from quotas.scheduler.work import FIRST_UNBOUND_GPU_INDEX, NEW_NODE, format_node_names
from tenants.models import Account, Scope
from turnwell.quantities import WHOLE_GPU, as_gpus, format_count, rounded_gpus
from workloads.models.labels import LabelSet
from workloads.models.workloads import Workload
from workloads.specs.states import Outcome

SIZE_FIELDS = (
    "nodes",
    "gpus",
    "cpu",
    "memory",
    "charge",
    "launcher_cpu",
    "launcher_memory",
    "extras",
    "launcher_extras",
    "gpu_part",
)
USED_GPUS = Coalesce("usage_gpus", "charge", output_field=models.FloatField())  # as `Attempt.used_gpus`
# As `Attempt.quota_taken`.
QUOTA_TAKEN = Case(When(gpu_index=None, then=USED_GPUS), default="charge", output_field=models.FloatField())
WAS_MOVED = Q(outcome=Outcome.PREEMPTED, moves_to__isnull=False)  # selects by `Attempt.was_moved`


def attempt_size(
    nodes: list[str],
    gpus: int,
    cpu: int,
    memory: int,
    charge: int,
    launcher_cpu: int | None,
    launcher_memory: int | None,
    extras: dict[str, int] | None,
    launcher_extras: dict[str, int] | None,
    gpu_part: int = WHOLE_GPU,
) -> Size:
    launcher = None
    if launcher_cpu and launcher_memory:
        launcher = Resources(0, launcher_cpu, launcher_memory, as_extras(launcher_extras or {}))
    workers = len(nodes) - 1 if launcher else len(nodes)
    return Size(Resources(gpus, cpu, memory, as_extras(extras) if extras else ()), workers, charge, launcher, gpu_part)


def shared_gpu_of(nodes: list[str], gpu_index: int) -> tuple[str, int]:
    """The same for all sharers of a GPU. Those of a new node learn its name at different times."""
    return NEW_NODE if gpu_index >= FIRST_UNBOUND_GPU_INDEX else nodes[0], gpu_index


class Attempt(models.Model):
    """One run of a workload. It is charged from `admitted_at` until `ended_at`; all usage is derived from these."""

    workload = models.ForeignKey(Workload, models.PROTECT, related_name="attempts")
    # Copied from the workload, so that a report reads one table, and usage stays with this requester after a hand-over.
    project = models.ForeignKey(Scope, models.PROTECT, related_name="+", db_index=False)
    requester = models.ForeignKey(Account, models.PROTECT, related_name="+", db_index=False)
    # The project's `path` at admission, so that usage stays with those departments when the project is moved.
    path = models.TextField(default="", db_default="")
    # The workload's labels at admission, so that a closed month stays as it is whatever becomes of those.
    label_set = models.ForeignKey(LabelSet, models.PROTECT, null=True, related_name="+", db_index=False)
    number = models.PositiveIntegerField()
    key = models.CharField(max_length=32, unique=True)
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="attempts")
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="attempts")
    namespace = models.CharField(max_length=63)
    # One for each worker, and then the launcher's. An entry is NEW_NODE until the cluster has added that node.
    nodes = models.JSONField()
    gpus = models.PositiveIntegerField()  # these three are for each worker
    cpu = models.PositiveIntegerField()
    memory = models.PositiveBigIntegerField()
    gpu_part = models.PositiveSmallIntegerField(default=WHOLE_GPU, db_default=WHOLE_GPU)  # hundredths of each GPU
    # For a part, the scheduler's own number for its GPU. Live attempts with the same node and number share that GPU.
    gpu_index = models.PositiveSmallIntegerField(null=True, default=None)
    # The backend's key for that GPU, from just before the attempt's launch until the attempt has let go of it.
    shared_gpu = models.CharField(max_length=40, blank=True, default="", db_default="")
    # In a pool with MIG slices or replicas: the resource that its pods ask for, and the name of its slice, if any.
    # `gpus` and `charge` then count such devices.
    gpu_resource = models.CharField(max_length=317, blank=True, default="", db_default="")
    gpu_slice = models.CharField(max_length=200, blank=True, default="", db_default="")
    launcher_cpu = models.PositiveIntegerField(null=True, default=None)
    launcher_memory = models.PositiveBigIntegerField(null=True, default=None)
    # What each worker and the launcher take of a node's further resources, such as disk, by Kubernetes' names.
    extras = models.JSONField(null=True, default=None)
    launcher_extras = models.JSONField(null=True, default=None)
    charge = models.PositiveIntegerField()
    charges_gpus = models.BooleanField(default=True)  # in a pool without GPUs, the charge is in CPUs
    usage_gpus = models.FloatField(null=True, default=None)  # what usage and cost count, where that is not `charge`
    gpu_seconds = models.FloatField(default=0)  # `used_gpus` times its length, once it has ended
    price = models.FloatField(null=True, default=None)  # the pool's at admission, unless corrected since
    currency = models.CharField(max_length=3, blank=True, default="", db_default="")
    waited = models.FloatField(default=0)  # seconds in the queue
    # The part of `waited` during which it fitted the unused part of its project's guarantee. None if it never did.
    guaranteed_wait = models.FloatField(null=True, default=None)
    busy = models.FloatField(null=True, default=None)  # its GPUs' mean activity from 0 to 1, once it has ended
    grace_period = models.PositiveIntegerField(default=30)
    is_backfill = models.BooleanField(default=False)  # it backfills room that is held for another workload
    domains = models.JSONField(null=True, default=None)  # in a pool with a topology, a `LevelSpan` for each level
    adds_nodes = models.BooleanField(default=False)  # it was admitted to nodes that did not exist yet

    admitted_at = models.DateTimeField(default=timezone.now)
    launched_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    failing_since = models.DateTimeField(null=True)  # the first of a series of errors that may yet pass
    lost_since = models.DateTimeField(null=True)  # when one of its nodes stopped answering
    # The outcome is decided first. The attempt ends once nothing of it runs any more.
    outcome = models.CharField(max_length=16, choices=Outcome, blank=True)
    reason = models.TextField(blank=True)
    exit_code = models.IntegerField(null=True)
    culprit = models.PositiveIntegerField(null=True, default=None)  # the member that failed, or was evicted, first
    blamed_node = models.CharField(max_length=253, blank=True, default="")  # where it failed, if that may be why
    decided_at = models.DateTimeField(null=True)
    # The attempt failed at once on a doubtful checkpoint, which was then held back. That spends no restart.
    fell_back = models.BooleanField(default=False)
    # If it was preempted in order to be moved, the nodes on which room is kept for the workload's next attempt.
    moves_to = models.JSONField(null=True, default=None)
    moves_to_gpu = models.PositiveSmallIntegerField(null=True, default=None)  # for a part, its `gpu_index` there
    was_signalled = models.BooleanField(default=False)
    ended_at = models.DateTimeField(null=True)
    # If it was preempted or failed, from when on its work was lost: its last checkpoint, or else its admission.
    # None if that is not known. It is kept here, because checkpoints are cleaned up.
    saved_until = models.DateTimeField(null=True, default=None)

    # For a workspace: the last HTTP request, the last sign of real use, and when it is due to be stopped as idle.
    visited_at = models.DateTimeField(null=True, default=None)
    active_at = models.DateTimeField(null=True, default=None)
    idle_stop_at = models.DateTimeField(null=True, default=None)

    # With a no-output timeout: how much all its members have written, and when that was last seen to grow.
    output_size = models.PositiveBigIntegerField(default=0)
    output_at = models.DateTimeField(null=True, default=None)
    run_as = models.JSONField(default=dict)  # the `uid`, `gid` and `groups` that it was launched with

    # Lost nodes that may still run its pods. They take no work until those are gone.
    abandoned_nodes = models.JSONField(default=list)
    # When the sweep next has the attempt reconciled. None once nothing of the attempt is left in the backend.
    check_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["number"]
        constraints = [
            models.UniqueConstraint(fields=["workload", "number"], name="attempt_number_is_unique"),
            models.UniqueConstraint(fields=["workload"], condition=Q(ended_at=None), name="one_live_attempt"),
        ]
        indexes = [
            models.Index(fields=["check_at"], condition=Q(check_at__isnull=False), name="attempts_to_check"),
            models.Index(fields=["pool", "ended_at"], name="attempts_by_end"),
            models.Index(fields=["ended_at"], name="attempts_in_a_period"),
            models.Index(fields=["project", "ended_at"], name="attempts_by_project"),
            models.Index(fields=["requester", "ended_at"], name="attempts_by_requester"),
            models.Index(fields=["id"], condition=Q(path=""), name="attempts_without_a_path"),
        ]

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self._state.adding and not self.path:
            self.path = self.project.path
        super().save(*args, **kwargs)

    @property
    def resources(self) -> Resources:
        return self.size.per_worker

    @property
    def resources_text(self) -> str:
        """What each worker has, and what the whole attempt counts as if that is not its GPUs."""
        gpus = as_gpus(self.gpus * self.gpu_part)
        text = str(self.resources._replace(gpus=0))
        used = rounded_gpus(self.used_gpus)
        if self.gpu_slice:
            return f"A {self.gpu_slice}, {text}, charged as {used}"
        if gpus:
            text = f"{format_count(gpus, 'GPU')}, {text}"
        return text if used == gpus * self.size.workers else f"{text}, charged as {used}"

    @property
    def size(self) -> Size:
        return attempt_size(*(getattr(self, field) for field in SIZE_FIELDS))

    @property
    def used_gpus(self) -> float:
        return self.charge if self.usage_gpus is None else self.usage_gpus

    @property
    def quota_taken(self) -> float:
        """Its charge in the pool's unit. A slice takes its part of quota, while a part of a shared GPU takes it all."""
        return self.used_gpus if self.gpu_index is None else self.charge

    def resources_of(self, member: int) -> Resources:
        size = self.size
        return size.launcher if size.launcher and member == size.workers else size.per_worker

    @property
    def worker_nodes(self) -> list[str]:
        return self.nodes[: self.size.workers]

    @property
    def launcher_node(self) -> str | None:
        return self.nodes[-1] if self.launcher_cpu else None

    @property
    def deadline(self) -> datetime | None:
        """When the workload's time limit is reached."""
        if not self.workload.time_limit or not self.started_at:
            return None
        return self.started_at + timedelta(seconds=self.workload.time_limit - self.workload.ran_for)

    @property
    def running_time(self) -> timedelta:
        """The time that counts against the time limit. Waiting for a lost node does not."""
        if not self.started_at:
            return timedelta()
        return max(timedelta(), (self.lost_since or self.ended_at or timezone.now()) - self.started_at)

    @property
    def is_timed(self) -> bool:
        """Whether `running_time` grows."""
        return bool(self.started_at) and not (self.lost_since or self.ended_at)

    @property
    def where(self) -> str:
        return format_node_names(self.nodes)

    @property
    def spans(self) -> list[str]:
        """A phrase for each level of its pool's topology."""
        return [format_span(span) for span in self.domains or () if span["names"] or span["unlabelled_nodes"]]

    @property
    def was_moved(self) -> bool:
        """False for an attempt that was to be moved, and succeeded first."""
        return self.outcome == Outcome.PREEMPTED and self.moves_to is not None

    @property
    def shown_outcome(self) -> str:
        return "moved" if self.was_moved else self.outcome

    @property
    def destination(self) -> str:
        return format_node_names(self.moves_to or ())

    def decide(self, outcome: Outcome, reason: str, exit_code: int | None = None) -> None:
        """Records the outcome, unless the attempt has one already. The workload's row must be locked."""
        if self.outcome:
            return
        self.outcome = outcome
        self.reason = reason
        self.exit_code = exit_code
        self.decided_at = self.check_at = timezone.now()
        self.save(update_fields=["outcome", "reason", "exit_code", "decided_at", "check_at"])
