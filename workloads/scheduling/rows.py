"""The rows that a snapshot reads, as named tuples. A pool has thousands, so model instances would be too slow."""

from datetime import datetime
from math import inf
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet, Sum

from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.work import MANY_PREEMPTIONS, SchedulingRequest
from workloads.models import Attempt, QueueEntry
from workloads.models.attempts import SIZE_FIELDS, attempt_size
from workloads.models.queue import ReservationKind
from workloads.models.workloads import PRIORITY_RANKS, launcher_request


class RequestRow(NamedTuple):
    """The fields of a `Workload` that the scheduler needs, under the model's names."""

    id: int
    project: int
    gpus: int
    cpu: int | None
    memory: int | None
    workers: int
    launcher: dict[str, Any] | None
    priority: str
    preemptible: bool
    time_limit: int | None
    ran_for: float
    preemptions: int

    def to_request(self, *, since: datetime | None = None, guest: bool = False) -> SchedulingRequest:
        return SchedulingRequest(
            id=self.id,
            project=self.project,
            wanted=ResourceRequest(self.gpus, self.cpu, self.memory, self.workers, launcher_request(self.launcher)),
            priority=PRIORITY_RANKS[self.priority],
            preemptible=self.preemptible,
            time_left=max(self.time_limit - self.ran_for, 0) if self.time_limit else inf,
            since=since.timestamp() if since else 0,
            guest=guest,
            often_preempted=self.preemptions >= MANY_PREEMPTIONS,
        )


class Reservation(NamedTuple):
    """A nomination or a hold, as a `QueueEntry` stores it between scheduling cycles."""

    kind: str  # a `ReservationKind`, or empty if the entry has neither
    nodes: list[str]
    related_ids: list[int]  # For a hold, the workloads backfilled onto it. For a nomination, the holders it backfills.


class QueueRow(NamedTuple):
    """An open `QueueEntry` with its workload, as it was read, so that a cycle writes only what has changed."""

    entry_id: int
    position: int
    leads: bool
    since: datetime
    reservation_kind: str
    nodes: list[str]
    related_ids: list[int]
    project_path: str
    requester_id: int
    answers_to_id: int | None
    kind: str
    reason: str
    grace_period: int | None
    failed_on: list[str]
    retry_at: datetime | None
    has_pool_choices: bool
    has_mounts: bool
    workload: RequestRow

    @property
    def reservation(self) -> Reservation:
        return Reservation(self.reservation_kind, self.nodes, self.related_ids)


REQUEST_COLUMNS = tuple(f"workload__{field}" for field in RequestRow._fields)
ATTEMPT_COLUMNS = "started_at", "decided_at", "grace_period", "outcome", "is_backfill", *SIZE_FIELDS, *REQUEST_COLUMNS
_QUEUE_COLUMNS = (  # in the order of `QueueRow`
    "pk",
    "position",
    "leads",
    "since",
    "reservation_kind",
    "nodes",
    "related_ids",
    "workload__project__path",
    "workload__requester",
    "workload__requester__answers_to",
    "workload__kind",
    "workload__reason",
    "workload__grace_period",
    "workload__failed_on",
    "workload__retry_at",
    "workload__has_pool_choices",
    "workload__has_mounts",
)

# Resolving this many columns takes Django longer than the query takes, so these querysets are built once.
LIVE_ATTEMPTS = Attempt.objects.filter(ended_at=None).order_by("pk").values_list(*ATTEMPT_COLUMNS)
_OPEN_ENTRIES = (
    QueueEntry.objects.filter(is_open=True).order_by("workload").values_list(*_QUEUE_COLUMNS, *REQUEST_COLUMNS)
)


def read_queue(pool_id: int) -> list[QueueRow]:
    """The pool's open entries, the oldest workload first."""
    split = len(_QUEUE_COLUMNS)
    rows = [
        QueueRow._make((*values[:split], RequestRow._make(values[split:])))
        for values in _OPEN_ENTRIES.filter(pool=pool_id)
    ]
    if all(row.leads for row in rows):
        return rows
    # A workload that has preempted others must start on the nodes that it freed, so its other pools leave it alone.
    nominations = QueueEntry.objects.filter(reservation_kind=ReservationKind.CLAIM).exclude(pool=pool_id)
    nominated_elsewhere = set(nominations.values_list("workload", flat=True))
    return [row for row in rows if row.leads or row.workload.id not in nominated_elsewhere]


def resources_by_node(attempts: QuerySet[Attempt]) -> dict[str, Resources]:
    """What the attempts take of each node. The database sums the attempts that are on the same nodes."""
    sums = {f"total_{field}": Sum(field) for field in ("gpus", "cpu", "memory", "launcher_cpu", "launcher_memory")}
    groups = attempts.order_by().annotate(lacks_launcher=Q(launcher_cpu=None)).values_list("nodes", "lacks_launcher")
    taken: dict[str, Resources] = {}
    for nodes, _, gpus, cpu, memory, launcher_cpu, launcher_memory in groups.annotate(**sums):
        # PostgreSQL returns a sum of bigints as a decimal.
        size = attempt_size(nodes, gpus, cpu, int(memory), 0, launcher_cpu, launcher_memory and int(launcher_memory))
        for name, resources in size.members(nodes):
            taken[name] = taken[name] + resources if name in taken else resources
    return taken
