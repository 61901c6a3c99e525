"""A pool as it is now, read from the database into the scheduler's state."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.limits import why_never
from quotas.scheduler.placement import place
from quotas.scheduler.resources import NOTHING, Resources, Size, Wanted
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import NEW_NODE, OFTEN, Holding, Request
from quotas.snapshot import empty_pool
from workloads.models import Attempt, QueueEntry
from workloads.models.queue import Kept
from workloads.models.workloads import PRIORITY_RANKS
from workloads.running.gates import Gates
from workloads.states import Outcome

AVOID_FOR = timedelta(minutes=10)

_REQUEST = tuple(
    f"workload__{field}"
    for field in (
        "id",
        "project",
        "gpus",
        "cpu",
        "memory",
        "workers",
        "priority",
        "preemptible",
        "time_limit",
        "ran_for",
        "preemptions",
    )
)


@dataclass(frozen=True, slots=True)
class Queued:
    """A queue entry as it was read, so that a pass writes only what it changes."""

    pk: int
    position: int
    leads: bool
    pools: int
    reason: str
    kept: tuple[str, list[str], list[int]]  # as what, on which nodes, and `loans`


class LivePool:
    def __init__(self, pool: Pool, *, locking: bool = False) -> None:
        self.pool, self.at = pool, timezone.now()
        self.now = self.at.timestamp()
        self.state = self._nodes_and_quotas()
        self.lent: set[int] = set()
        self.returning: set[int] = set()  # preempted work that has not exited yet
        self.queued: dict[int, Queued] = {}
        self.impossible: dict[int, str] = {}  # what could never start here as things stand, and why
        self.barred: dict[int, str] = {}  # what may not start for now, and why
        self._gates, self._asked = Gates(self.state, locking=locking), list[tuple[Request, int, str]]()
        self._read_attempts()
        self._read_queue()
        self.state.update_shares()

    def why_barred(self, request: Request, person: int, path: str) -> str | None:
        """For a request that is not in the queue, as if it were the newest."""
        return self._gates.barred([*self._asked, (request, person, path)]).get(request.id)

    def _nodes_and_quotas(self) -> PoolState:
        unfinished = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False).order_by()
        abandoned = unfinished.exclude(ended_at=None).values_list("abandoned_nodes", flat=True)
        # A node that has changed pools may still run work of its old one.
        occupied: dict[str, Resources] = {}
        elsewhere = unfinished.filter(ended_at=None).exclude(pool=self.pool)
        for names, *each in elsewhere.values_list("nodes", "gpus", "cpu", "memory"):
            for name in names:
                occupied[name] = occupied.get(name, NOTHING) + Resources(*each)
        return empty_pool(self.pool, blocked={name for names in abandoned for name in names}, occupied=occupied)

    def _read_attempts(self) -> None:
        fields = "nodes", "gpus", "cpu", "memory", "charge", "started_at", "decided_at", "grace_period", "outcome"
        rows = self.pool.attempts.filter(ended_at=None).order_by("pk").values_list(*fields, "is_lent", *_REQUEST)
        unbound = []
        for nodes, gpus, cpu, memory, charge, started_at, decided_at, grace, outcome, is_lent, *asked in rows:
            request, size = _request(*asked), Size(Resources(gpus, cpu, memory), len(nodes), charge)
            began = started_at.timestamp() if started_at else self.now
            ends_by = decided_at.timestamp() + grace if decided_at else began + request.time_left
            holding = Holding(request, size, tuple(nodes), began, ends_by, bool(outcome), grace)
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

    def _await_nodes(self, holding: Holding) -> None:
        """Kubernetes binds an unpinned pod wherever there is room first, so that is where it is counted."""
        state, bound = self.state, tuple(name for name in holding.nodes if name != NEW_NODE)
        state.run(Holding(holding.request, holding.size, bound))
        found = place(state, holding.request, holding.size._replace(workers=len(holding.nodes) - len(bound)))
        state.release(holding.request.id)
        holding.nodes = bound + (found or ())
        state.run(holding)

    def _read_queue(self) -> None:
        avoid: dict[int, set[str]] = defaultdict(set)
        recent = self.pool.attempts.filter(ended_at__gt=self.at - AVOID_FOR)
        for key, outcome, nodes in recent.filter(outcome__in=[Outcome.MISPLACED, Outcome.NO_NODE]).values_list(
            "workload", "outcome", "nodes"
        ):
            avoid[key].update(nodes if outcome == Outcome.MISPLACED else [NEW_NODE])
        fields = "pk", "position", "leads", "workload__pool_ids", "workload__reason", "kept_as", "nodes", "loans"
        who = "workload__requester", "workload__requester__answers_to", "workload__project__path"
        entries = self.pool.queue.filter(is_open=True).order_by("workload")
        # What has had others stopped for it starts where it did that.
        claimants = QueueEntry.objects.filter(kept_as=Kept.CLAIM).exclude(pool=self.pool).values("workload")
        rows = entries.exclude(leads=False, workload__in=claimants).values_list(*fields, "since", *who, *_REQUEST)
        verdicts: dict[object, str] = {}
        for pk, position, leads, pool_ids, reason, kept_as, nodes, loans, since, own, answers_to, path, *asked in rows:
            if asked[0] in self.state.running:  # it ended and queued again between the two queries
                self.state.release(asked[0])
            request = _request(*asked, avoid=frozenset(avoid.get(asked[0], ())), since=since, guest=not leads)
            self.queued[request.id] = Queued(pk, position, leads, len(pool_ids), reason, (kept_as, nodes, loans))
            if (likeness := (request.project, request.wanted, request.preemptible)) not in verdicts:
                never = why_never(self.state, request)
                verdicts[likeness] = never.reason if never else ""
            if verdicts[likeness]:
                self.impossible[request.id] = verdicts[likeness]
            else:
                self._asked.append((request, answers_to or own, path))
        self._asked.sort(key=lambda each: (not self.queued[each[0].id].kept[0], -each[0].priority))
        self.barred = self._gates.barred(self._asked)
        for request, *_ in self._asked:
            if request.id not in self.barred:
                self.state.enqueue(request)
        for key, queued in self.queued.items():
            if queued.kept[0] and queued.leads and key in self.state.queue:
                self._restore(key, *queued.kept)

    def _restore(self, key: int, kept_as: str, nodes: list[str], loans: list[int]) -> None:
        state = self.state
        if not all(name in state.nodes for name in nodes):
            return
        if kept_as == Kept.CLAIM:
            state.add_claim(key, tuple(nodes), loans)
        else:
            state.add_hold(key, tuple(nodes), self.lent.intersection(loans, state.running))


def _request(
    key: int,
    project: int,
    gpus: int,
    cpu: int | None,
    memory: int | None,
    workers: int,
    priority: str,
    preemptible: bool,
    time_limit: int | None,
    ran_for: float,
    preemptions: int,
    *,
    avoid: frozenset[str] = frozenset(),
    since: datetime | None = None,
    guest: bool = False,
) -> Request:
    time_left = max(time_limit - ran_for, 0) if time_limit else inf
    wanted, waits_since = Wanted(gpus, cpu, memory, workers), since.timestamp() if since else 0
    rank = PRIORITY_RANKS[priority]
    return Request(key, project, wanted, rank, preemptible, avoid, time_left, waits_since, guest, preemptions >= OFTEN)
