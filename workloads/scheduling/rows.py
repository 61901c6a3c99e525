"""The rows that a snapshot reads, as named tuples. A pool has thousands, so model instances would be too slow."""

from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Count, Q, QuerySet, Sum

from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.work import MANY_PREEMPTIONS, Allocation, SchedulingRequest
from workloads.models import Attempt, QueueEntry
from workloads.models.attempts import SIZE_FIELDS, attempt_size
from workloads.models.queue import ReservationKind
from workloads.models.workloads import PRIORITY_RANKS, WorkloadKind, read_request_fields, resource_request


class WorkloadRow(NamedTuple):
    """The fields of a `Workload` that scheduling needs, under the names by which a query asks for them."""

    id: int
    project: int
    project__path: str
    requester: int
    requester__answers_to: int | None
    kind: str
    gpus: int
    cpu: int | None
    memory: int | None
    workers: int
    launcher: dict[str, Any] | None
    disk: int | None
    gpu_part: int
    gpu_memory: int | None
    is_sized_by_memory: bool
    within: str
    priority: str
    preemptible: bool
    time_limit: int | None
    grace_period: int | None
    ran_for: float
    preemptions: int
    moves: int
    has_mounts: bool
    only_nodes: list[str] | None
    never_preempts: bool
    arrived_after: int

    @property
    def is_workspace(self) -> bool:
        return self.kind == WorkloadKind.WORKSPACE

    def to_request(self, *, since: datetime | None = None, guest: bool = False) -> SchedulingRequest:
        return SchedulingRequest(
            id=self.id,
            project=self.project,
            wanted=resource_request(*read_request_fields(self)),
            priority=PRIORITY_RANKS[self.priority],
            preemptible=self.preemptible,
            time_left=max(self.time_limit - self.ran_for, 0) if self.time_limit else inf,
            since=since.timestamp() if since else 0,
            guest=guest,
            often_preempted=self.preemptions >= MANY_PREEMPTIONS,
            person=self.requester__answers_to or self.requester,
            moves=self.moves,
            arrived_after=self.arrived_after,
        )


class Reservation(NamedTuple):
    """A nomination or a hold, as a `QueueEntry` stores it between scheduling cycles."""

    kind: str  # a `ReservationKind`, or empty if the entry has neither
    nodes: list[str]
    related_ids: list[int]  # For a hold, the workloads backfilled onto it. For a nomination, the holders it backfills.
    granted_at: float | None = None  # of a hold
    gpu_index: int | None = None  # of a nominated part


class QueueRow(NamedTuple):
    """An open `QueueEntry` with its workload, as it was read, so that a cycle writes only what has changed."""

    entry_id: int
    position: int
    leads: bool
    since: datetime
    reservation_kind: str
    nodes: list[str]
    related_ids: list[int]
    hold_granted_at: float | None
    gpu_index: int | None
    reason: str
    failed_on: list[str]
    retry_at: datetime | None
    has_pool_choices: bool
    workload: WorkloadRow

    @property
    def is_guest(self) -> bool:
        """Whether it may only take what is idle."""
        return not self.leads or self.workload.never_preempts

    @property
    def is_nominated(self) -> bool:
        return self.reservation_kind == ReservationKind.CLAIM

    @property
    def reservation(self) -> Reservation:
        return Reservation(self.reservation_kind, self.nodes, self.related_ids, self.hold_granted_at, self.gpu_index)


class AttemptRow(NamedTuple):
    """An attempt that has not ended, with its workload."""

    started_at: datetime | None
    decided_at: datetime | None
    grace_period: int
    outcome: str
    is_backfill: bool
    moves_to: list[str] | None
    moves_to_gpu: int | None
    gpu_index: int | None
    gpu_resource: str
    nodes: list[str]
    size: Size
    workload: WorkloadRow

    @property
    def depends_on_the_clock(self) -> bool:
        """Whether `set_times` gives other times as time passes."""
        return not self.started_at or bool(self.decided_at)

    def to_allocation(self, request: SchedulingRequest, now: float) -> Allocation:
        allocation = Allocation(
            request,
            self.size,
            tuple(self.nodes),
            stopping=bool(self.outcome),
            moves_to=tuple(self.moves_to or ()),
            gpu_index=self.gpu_index,
            moves_to_gpu=self.moves_to_gpu,
        )
        self.set_times(allocation, now)
        return allocation

    def set_times(self, allocation: Allocation, now: float) -> None:
        allocation.started_at = self.started_at.timestamp() if self.started_at else now
        allocation.grace_period = self.grace_period
        if not self.decided_at:
            allocation.ends_by = allocation.started_at + allocation.request.time_left
            return
        # Storing files usually takes moments, so the time for uploads counts only once it is being used.
        if self.decided_at.timestamp() + self.grace_period < now:
            allocation.grace_period += settings.UPLOAD_TIMEOUT
        allocation.ends_by = self.decided_at.timestamp() + allocation.grace_period


_WORKLOAD_COLUMNS = tuple(f"workload__{field}" for field in WorkloadRow._fields)
_ATTEMPT_COLUMNS = (
    "started_at",
    "decided_at",
    "grace_period",
    "outcome",
    "is_backfill",
    "moves_to",
    "moves_to_gpu",
    "gpu_index",
    "gpu_resource",
    *SIZE_FIELDS,
)
_QUEUE_COLUMNS = (  # in the order of `QueueRow`
    "pk",
    "position",
    "leads",
    "since",
    "reservation_kind",
    "nodes",
    "related_ids",
    "hold_granted_at",
    "gpu_index",
    "workload__reason",
    "workload__failed_on",
    "workload__retry_at",
    "workload__has_pool_choices",
)

# Resolving this many columns takes Django longer than the query takes, so these querysets are built once.
_LIVE_ATTEMPTS = Attempt.objects.filter(ended_at=None).order_by("pk").values_list(*_ATTEMPT_COLUMNS, *_WORKLOAD_COLUMNS)
_OPEN_ENTRIES = (
    QueueEntry.objects.filter(is_open=True).order_by("workload").values_list(*_QUEUE_COLUMNS, *_WORKLOAD_COLUMNS)
)


def read_attempts(pool_id: int, condition: Q) -> list[AttemptRow]:
    """The pool's live attempts that meet the condition, the oldest first."""
    workload_start = len(_ATTEMPT_COLUMNS)
    size_start = workload_start - len(SIZE_FIELDS)
    rows = []
    for values in _LIVE_ATTEMPTS.filter(condition, pool=pool_id):
        nodes = values[size_start]
        size = attempt_size(*values[size_start:workload_start])
        rows.append(AttemptRow._make((*values[:size_start], nodes, size, WorkloadRow._make(values[workload_start:]))))
    return rows


def read_queue(pool_id: int, condition: Q) -> list[QueueRow]:
    """The pool's open entries that meet the condition, the oldest workload first."""
    workload_start = len(_QUEUE_COLUMNS)
    rows = [
        QueueRow._make((*values[:workload_start], WorkloadRow._make(values[workload_start:])))
        for values in _OPEN_ENTRIES.filter(condition, pool=pool_id)
    ]
    if not any(row.has_pool_choices for row in rows):
        return rows
    # A workload must start on the nodes that are kept for it, so its other pools leave it alone. If two pools have
    # nominated it at the same moment, both go on reading it, and the first to have room starts it.
    nominations = QueueEntry.objects.filter(reservation_kind=ReservationKind.CLAIM).exclude(pool=pool_id)
    nominated_elsewhere = set(nominations.values_list("workload", flat=True))
    return [row for row in rows if row.is_nominated or row.workload.id not in nominated_elsewhere]


def resources_by_node(attempts: QuerySet[Attempt]) -> dict[str, Resources]:
    """What the attempts take of each node. The database sums the attempts that are on the same nodes."""
    sums = {f"total_{field}": Sum(field) for field in ("gpus", "cpu", "memory", "launcher_cpu", "launcher_memory")}
    marked = attempts.order_by().annotate(lacks_launcher=Q(launcher_cpu=None))
    alike = marked.values_list("nodes", "pool", "gpu_index", "extras", "launcher_extras", "lacks_launcher")
    groups = alike.annotate(count=Count("pk"), **sums)
    shared_gpus = set()
    taken: dict[str, Resources] = {}
    for nodes, pool_id, gpu_index, extras, launcher_extras, _, count, *amounts in groups:
        gpus, cpu, memory, launcher_cpu, launcher_memory = amounts
        if gpu_index is not None:  # its sharers take one GPU between them
            gpus = int((pool_id, nodes[0], gpu_index) not in shared_gpus)
            shared_gpus.add((pool_id, nodes[0], gpu_index))
        size = attempt_size(
            nodes,
            gpus,
            cpu,
            int(memory),  # PostgreSQL returns a sum of bigints as a decimal
            0,
            launcher_cpu,
            launcher_memory and int(launcher_memory),
            extras and _multiply(extras, count),
            launcher_extras and _multiply(launcher_extras, count),
        )
        for name, resources in size.members(nodes):
            taken[name] = taken[name] + resources if name in taken else resources
    return taken


def _multiply(amounts: dict[str, int], times: int) -> dict[str, int]:
    return {name: amount * times for name, amount in amounts.items()}
