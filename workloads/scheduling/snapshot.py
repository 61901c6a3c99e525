"""A pool as it is now, read from the database into the scheduler's state."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from math import inf
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from core.db.statements import prepared
from quotas.models import Node, Pool
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import MANY_PREEMPTIONS, NEW_NODE, Allocation, SchedulingRequest, format_node_names
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Attempt, QueueEntry
from workloads.models.attempts import SIZE_FIELDS, size_of
from workloads.models.queue import Kept
from workloads.models.workloads import PRIORITY_RANKS, Kind, wanted_by
from workloads.scheduling.admission_checks import AdmissionChecks
from workloads.scheduling.borrowing_history import recall_borrowing
from workloads.scheduling.calendar_constraints import CalendarConstraints
from workloads.scheduling.node_constraints import FREE, NodeConstraintResolver, NodeConstraints
from workloads.scheduling.retries import AVOID_FOR, after_failure
from workloads.specs.states import Outcome

DRY_RUN_ID = 2**63  # the id of a request that is only tried
_LONGEST_PASS = timedelta(minutes=5)
REQUEST_FIELDS = tuple(
    f"workload__{field}"
    for field in (
        "id",
        "project",
        "gpus",
        "cpu",
        "memory",
        "workers",
        "launcher",
        "priority",
        "preemptible",
        "time_limit",
        "ran_for",
        "preemptions",
    )
)
HOLDING_FIELDS = "started_at", "decided_at", "grace_period", "outcome", "is_lent", *SIZE_FIELDS, *REQUEST_FIELDS


@dataclass(frozen=True, slots=True)
class Queued:
    """A queue entry as it was read, so that a pass writes only what it changes."""

    pk: int
    position: int
    leads: bool
    pools: int
    reason: str
    since: datetime
    kept: tuple[str, list[str], list[int]]  # as what, on which nodes, and `loans`


class PoolSnapshot:
    def __init__(self, pool: Pool, *, locking: bool = False) -> None:
        self.pool, self.at = pool, timezone.now()
        self.now = self.at.timestamp()
        self.state = self._nodes_and_quotas()
        self.lent: set[int] = set()
        self.returning: set[int] = set()  # preempted work that has not exited yet
        self.queued: dict[int, Queued] = {}
        self.impossible: dict[int, str] = {}  # what could never start here as things stand, and why
        self.barred: dict[int, str] = {}  # what may not start for now, and why
        self.notes: dict[int, str] = {}  # why there are nodes that it may not use
        self.confinements = NodeConstraintResolver(pool)
        self._gates, self._asked = AdmissionChecks(locking=locking), list[tuple[SchedulingRequest, int, str]]()
        recall_borrowing(pool, self.state, self.at)
        self._read_attempts()
        self._read_queue()
        self.state.update_shares()

    @cached_property
    def outlook(self) -> CalendarConstraints:
        return CalendarConstraints(self.pool, self.state, self.now)

    @property
    def used(self) -> int:
        return sum(holding.size.charge for holding in self.state.running.values())

    def why_barred(self, request: SchedulingRequest, person: int, path: str) -> str | None:
        """For a request that is not in the queue, as if it were the newest."""
        gated = self._gates.barred(self.state, [*self._asked, (request, person, path)])
        return gated.get(request.id) or self.outlook.beyond_a_loan(request)

    def estimates(self, returning: Collection[int]) -> dict[int, float]:
        """This uses the state up. They know nothing of windows, so work that would meet one gets none."""
        queue, outlook = dict(self.state.queue), self.outlook
        return {
            key: at
            for key, at in estimate_starts(self.state, self.now, returning).items()
            if outlook.in_the_way(queue[key], None, at) == outlook.in_the_way(queue[key], None, self.now)
        }

    def _nodes_and_quotas(self) -> PoolState:
        # A node that has changed pools may still run work of its old one.
        occupied = {}
        for moved_at in _last_move(self.pool.pk):
            live = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False, ended_at=None)
            occupied = taken_by(live.filter(admitted_at__lt=moved_at + _LONGEST_PASS).exclude(pool=self.pool))
        blocked = {name for names in _abandoned_nodes(self.pool.cluster_id) for name in names}
        return empty_pool_state(self.pool, blocked=blocked, occupied=occupied)

    def _read_attempts(self) -> None:
        self._run(_live_attempts(self.pool.pk))

    def _run(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Each has the `HOLDING_FIELDS` of an attempt."""
        unbound = []
        for started_at, decided_at, grace, outcome, is_lent, *rest in rows:
            nodes, size, request = rest[0], size_of(*rest[: len(SIZE_FIELDS)]), request_of(*rest[len(SIZE_FIELDS) :])
            began = started_at.timestamp() if started_at else self.now
            if decided_at and decided_at.timestamp() + grace < self.now:
                grace += settings.UPLOAD_TIMEOUT  # storing usually takes moments, and this one's has not
            ends_by = decided_at.timestamp() + grace if decided_at else began + request.time_left
            holding = Allocation(request, size, tuple(nodes), began, ends_by, bool(outcome), grace)
            if NEW_NODE in nodes:
                unbound.append(holding)
            else:
                self.state.run(holding)
            if is_lent:
                self.lent.add(request.id)
            if outcome == Outcome.PREEMPTED:
                self.returning.add(request.id)
        for holding in unbound:
            self._await_nodes(holding)

    def _await_nodes(self, holding: Allocation) -> None:
        """Kubernetes binds an unpinned pod wherever there is room first, so that is where it is counted."""
        state, size = self.state, holding.size
        state.run(holding)  # on those of its nodes that exist
        workers = holding.nodes[: size.workers].count(NEW_NODE)
        launcher = size.launcher if holding.nodes[size.workers :] == (NEW_NODE,) else None
        unbound = Size(size.each, workers, 0, launcher) if workers else Size(launcher or NOTHING, 1, 0)
        found = iter(find_placement(state, holding.request, unbound) or ())
        state.release(holding.request.id)
        holding.nodes = tuple(next(found, name) if name == NEW_NODE else name for name in holding.nodes)
        state.run(holding)

    def _read_queue(self) -> None:
        avoid: dict[int, set[str]] = defaultdict(set)
        for key, outcome, nodes in _refusals(self.pool.pk, self.at - AVOID_FOR):
            avoid[key].update(nodes if outcome == Outcome.MISPLACED else [NEW_NODE])
        verdicts: dict[object, str] = {}
        unready: dict[int, str] = {}
        for pk, position, leads, pool_ids, reason, kept_as, nodes, loans, since, *rest in _queue(self.pool.pk):
            own, answers_to, path, data, kind, grace, failed_on, retry_at, *asked = rest
            if asked[0] in self.state.running:  # it ended and queued again between the two queries
                self.state.release(asked[0])
            request = request_of(*asked, since=since, guest=not leads)
            confined = self.confinements.of(request.id, request.project, data, is_workspace=kind == Kind.WORKSPACE)
            self.queued[request.id] = Queued(pk, position, leads, len(pool_ids), reason, since, (kept_as, nodes, loans))
            if (likeness := (request.project, request.wanted, request.preemptible)) not in verdicts:
                never = unschedulable_reason(self.state, request)
                verdicts[likeness] = never.reason if never else ""
            if verdicts[likeness] or confined.never:
                self.impossible[request.id] = verdicts[likeness] or confined.why
                continue
            confined &= _after_refusals(avoid.get(request.id)) & self.outlook.of(request, grace)
            if retry_at:
                confined &= after_failure(
                    self.state, request._replace(avoid=confined.avoid), failed_on, retry_at, self.at
                )
            if confined.waits:
                unready[request.id] = confined.why
                continue
            if confined.why:
                self.notes[request.id], request = confined.why, request._replace(avoid=confined.avoid)
            self._asked.append((request, answers_to or own, path))
        self._asked.sort(key=lambda each: (not self.queued[each[0].id].kept[0], -each[0].priority))
        self.barred = self._gates.barred(self.state, self._asked) | unready
        for request, *_ in self._asked:
            if why := self.barred.get(request.id) or self.outlook.beyond_a_loan(request):
                self.barred[request.id] = why
            else:
                self.state.enqueue(request)
        for key, queued in self.queued.items():
            if queued.kept[0] and queued.leads and key in self.state.queue:
                self._restore(key, *queued.kept)

    def _restore(self, key: int, kept_as: str, nodes: list[str], loans: list[int]) -> None:
        state = self.state
        if not all(name in state.nodes for name in nodes):
            return
        if kept_as == Kept.CLAIM:
            state.add_nomination(key, tuple(nodes), loans)
        else:
            state.add_hold(key, tuple(nodes), self.lent.intersection(loans, state.running))


@prepared
def _last_move(pool: int) -> Any:
    moved = Node.objects.filter(pool=pool, moved_at__isnull=False)
    return moved.order_by("-moved_at").values_list("moved_at", flat=True)[:1]


@prepared
def _abandoned_nodes(cluster: int) -> Any:
    unfinished = Attempt.objects.filter(cluster=cluster, check_at__isnull=False, ended_at__isnull=False)
    return unfinished.order_by().values_list("abandoned_nodes", flat=True)


@prepared
def _live_attempts(pool: int) -> Any:
    return Attempt.objects.filter(pool=pool, ended_at=None).order_by("pk").values_list(*HOLDING_FIELDS)


@prepared
def _refusals(pool: int, since: datetime) -> Any:
    recent = Attempt.objects.filter(pool=pool, ended_at__gt=since, outcome__in=[Outcome.MISPLACED, Outcome.NO_NODE])
    return recent.order_by().values_list("workload", "outcome", "nodes")


@prepared
def _queue(pool: int) -> Any:
    fields = "pk", "position", "leads", "workload__pool_ids", "workload__reason", "kept_as", "nodes", "loans", "since"
    who = "workload__requester", "workload__requester__answers_to", "workload__project__path"
    needs = (f"workload__{field}" for field in ("data", "kind", "grace_period", "failed_on", "retry_at"))
    entries = QueueEntry.objects.filter(pool=pool, is_open=True).order_by("workload")
    # What has had others stopped for it starts where it did that.
    claimants = QueueEntry.objects.filter(kept_as=Kept.CLAIM).exclude(pool=pool).values("workload")
    return entries.exclude(leads=False, workload__in=claimants).values_list(*fields, *who, *needs, *REQUEST_FIELDS)


def taken_by(attempts: QuerySet[Attempt]) -> dict[str, Resources]:
    """Of each node. The database sums those that are on the same nodes."""
    taken: dict[str, Resources] = {}
    sums = {f"all_{field}": Sum(field) for field in ("gpus", "cpu", "memory", "launcher_cpu", "launcher_memory")}
    groups = (
        attempts.order_by().annotate(is_plain=Q(launcher_cpu=None)).values_list("nodes", "is_plain").annotate(**sums)
    )
    for nodes, _, gpus, cpu, memory, launcher_cpu, launcher_memory in groups:
        size = size_of(nodes, gpus, cpu, int(memory), 0, launcher_cpu, launcher_memory and int(launcher_memory))
        for name, each in size.members(nodes):
            taken[name] = taken[name] + each if name in taken else each
    return taken


def _after_refusals(nodes: set[str] | None) -> NodeConstraints:
    if not nodes:
        return FREE
    said = (
        [f"It could not start on {format_node_names(sorted(nodes - {NEW_NODE}))} before."] if nodes - {NEW_NODE} else []
    )
    if NEW_NODE in nodes:
        said.append("No node came when it last asked for one, so it asks again in a few minutes.")
    return NodeConstraints(frozenset(nodes), " ".join(said))


def request_of(
    key: int,
    project: int,
    gpus: int,
    cpu: int | None,
    memory: int | None,
    workers: int,
    launcher: dict[str, Any] | None,
    priority: str,
    preemptible: bool,
    time_limit: int | None,
    ran_for: float,
    preemptions: int,
    *,
    since: datetime | None = None,
    guest: bool = False,
) -> SchedulingRequest:
    time_left = max(time_limit - ran_for, 0) if time_limit else inf
    wanted, waits_since = (
        ResourceRequest(gpus, cpu, memory, workers, wanted_by(launcher)),
        since.timestamp() if since else 0,
    )
    rank = PRIORITY_RANKS[priority]
    return SchedulingRequest(
        key,
        project,
        wanted,
        rank,
        preemptible,
        frozenset(),
        time_left,
        waits_since,
        guest,
        preemptions >= MANY_PREEMPTIONS,
    )


NEWEST = DRY_RUN_ID  # MOVED
