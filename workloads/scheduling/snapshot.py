"""Reads a pool's nodes, quotas, attempts and queue from the database into the scheduler's `PoolState`."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.conf import settings
from django.db.models import Max
from django.utils import timezone

from quotas.models import Node, Pool
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.work import NEW_NODE, Allocation, SchedulingRequest
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Attempt
from workloads.models.attempts import SIZE_FIELDS, attempt_size
from workloads.models.queue import ReservationKind
from workloads.models.relations import pool_choices_by_workload
from workloads.models.workloads import WorkloadKind
from workloads.scheduling.admission_checks import AdmissionChecks, Candidate
from workloads.scheduling.borrowing_history import load_borrowing
from workloads.scheduling.calendar_constraints import CalendarConstraints
from workloads.scheduling.node_constraints import NodeConstraintResolver
from workloads.scheduling.retries import AVOID_FOR, constraints_after_failure, constraints_after_misplacement
from workloads.scheduling.rows import LIVE_ATTEMPTS, QueueRow, RequestRow, Reservation, read_queue, resources_by_node
from workloads.specs.states import Outcome
from workloads.storage.pins import mounted_source_ids_by_workload

DRY_RUN_ID = 2**63  # for a request that is only tried. It is newer than any real workload's id.
_MAX_CYCLE_DURATION = timedelta(minutes=5)


class PoolSnapshot:
    """`state` is for the scheduler. The other attributes say what was left out of it and why, by workload id."""

    def __init__(self, pool: Pool, *, locking: bool = False) -> None:
        self.pool = pool
        self.at = timezone.now()
        self.now = self.at.timestamp()
        occupied = self._occupied_by_other_pools()
        self.state = empty_pool_state(pool, blocked=self._abandoned_nodes(), occupied=occupied)
        self.backfilled: set[int] = set()  # running on nodes that are held for another workload
        self.returning: set[int] = set()  # preempted, and going back to the queue once they have exited
        self.queued: dict[int, QueueRow] = {}
        self.with_next_pool: set[int] = set()  # queued, with a further pool to try after this one
        self.impossible: dict[int, str] = {}  # why a workload could never start here, as things stand
        self.blocked: dict[int, str] = {}  # why a workload may not start for now
        self.avoidance_reasons: dict[int, str] = {}  # why a workload may not use some nodes
        self.volume_constraints = NodeConstraintResolver(pool)
        self._admission_checks = AdmissionChecks(locking=locking)
        self._candidates: list[Candidate] = []
        self._unschedulable_reasons: dict[tuple[int, ResourceRequest, bool], str] = {}
        load_borrowing(pool, self.state, self.at)
        self._read_attempts()
        self._read_queue()
        self.state.update_shares()

    @cached_property
    def calendar(self) -> CalendarConstraints:
        return CalendarConstraints(self.pool, self.state, self.now)

    @property
    def used(self) -> int:
        return sum(allocation.size.charge for allocation in self.state.running.values())

    def blocking_reason(self, request: SchedulingRequest, person_id: int, project_path: str) -> str:
        """Why a request that is not in the queue would be blocked if it joined the end, or nothing."""
        candidates = [*self._candidates, Candidate(request, person_id, project_path)]
        reasons = self._admission_checks.blocking_reasons(self.state, candidates)
        return reasons.get(request.id) or self.calendar.loan_conflict(request)

    def estimate_starts(self, returning: Collection[int]) -> dict[int, float]:
        """Plays the state forward, which uses it up.

        The simulation ignores maintenance windows, so a workload that would meet a further one gets no estimate.
        """
        requests = dict(self.state.queue)
        calendar = self.calendar
        estimates = {}
        for workload_id, start in estimate_starts(self.state, self.now, returning).items():
            windows_then = calendar.conflicting_windows(requests[workload_id], None, start)
            windows_now = calendar.conflicting_windows(requests[workload_id], None, self.now)
            if windows_then == windows_now:
                estimates[workload_id] = start
        return estimates

    def _occupied_by_other_pools(self) -> dict[str, Resources]:
        """A node that has changed pools may still run attempts that its old pool admitted."""
        moved_at = Node.objects.filter(pool=self.pool).aggregate(latest=Max("moved_at"))["latest"]
        if not moved_at:
            return {}
        live = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False, ended_at=None)
        return resources_by_node(live.filter(admitted_at__lt=moved_at + _MAX_CYCLE_DURATION).exclude(pool=self.pool))

    def _abandoned_nodes(self) -> set[str]:
        """Lost nodes that may still run the pods of ended attempts. They take no work until those pods are gone."""
        ended = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False, ended_at__isnull=False)
        return {name for names in ended.order_by().values_list("abandoned_nodes", flat=True) for name in names}

    def _read_attempts(self) -> None:
        self._add_allocations(LIVE_ATTEMPTS.filter(pool=self.pool.pk))

    def _add_allocations(self, rows: Iterable[tuple[Any, ...]]) -> None:
        """Each row has the `ATTEMPT_COLUMNS` of a live attempt."""
        awaiting_nodes = []
        for started_at, decided_at, grace_period, outcome, is_backfilled, *values in rows:
            nodes = tuple(values[0])
            size = attempt_size(*values[: len(SIZE_FIELDS)])
            request = RequestRow._make(values[len(SIZE_FIELDS) :]).to_request()
            started = started_at.timestamp() if started_at else self.now
            ends_by = started + request.time_left
            if decided_at:
                # Storing files usually takes moments, so the time for uploads counts only once it is being used.
                if decided_at.timestamp() + grace_period < self.now:
                    grace_period += settings.UPLOAD_TIMEOUT
                ends_by = decided_at.timestamp() + grace_period
            allocation = Allocation(
                request,
                size,
                nodes,
                started_at=started,
                ends_by=ends_by,
                stopping=bool(outcome),
                grace_period=grace_period,
            )
            if NEW_NODE in nodes:
                awaiting_nodes.append(allocation)
            else:
                self.state.add_allocation(allocation)
            if is_backfilled:
                self.backfilled.add(request.id)
            if outcome == Outcome.PREEMPTED:
                self.returning.add(request.id)
        for allocation in awaiting_nodes:
            self._add_unbound_allocation(allocation)

    def _add_unbound_allocation(self, allocation: Allocation) -> None:
        """Kubernetes binds a pod that waits for a new node wherever there is room first, so it is counted there."""
        state = self.state
        size = allocation.size
        state.add_allocation(allocation)  # This takes room only on those of its nodes that exist.
        unbound_workers = allocation.nodes[: size.workers].count(NEW_NODE)
        unbound_launcher = size.launcher if allocation.nodes[size.workers :] == (NEW_NODE,) else None
        if unbound_workers:
            unbound = Size(size.per_worker, workers=unbound_workers, charge=0, launcher=unbound_launcher)
        else:
            unbound = Size(unbound_launcher or NOTHING, workers=1, charge=0)
        placement = iter(find_placement(state, allocation.request, unbound) or ())
        state.release(allocation.request.id)
        allocation.nodes = tuple(next(placement, name) if name == NEW_NODE else name for name in allocation.nodes)
        state.add_allocation(allocation)

    def _read_queue(self) -> None:
        self.queued = {row.workload.id: row for row in read_queue(self.pool.pk)}
        if not self.queued:
            return
        rows = self.queued.values()
        pool_ids = pool_choices_by_workload([row.workload.id for row in rows if row.has_pool_choices])
        self.with_next_pool = {
            workload_id
            for workload_id, choices in pool_ids.items()
            if self.queued[workload_id].position + 1 < len(choices)
        }
        source_ids = mounted_source_ids_by_workload([row.workload.id for row in rows if row.has_mounts])
        refusing_nodes = self._refusing_nodes()
        for workload_id, row in self.queued.items():
            if workload_id in self.state.running:  # Its attempt ended, and it was queued again, between the queries.
                self.state.release(workload_id)
            self._add_candidate(row, source_ids.get(workload_id, ()), refusing_nodes.get(workload_id))
        self._enqueue_candidates()
        for workload_id, row in self.queued.items():
            if row.reservation_kind and row.leads and workload_id in self.state.queue:
                self._restore_reservation(workload_id, row.reservation)

    def _refusing_nodes(self) -> dict[int, set[str]]:
        """By workload, the nodes that have recently refused it, and NEW_NODE if the autoscaler added none for it."""
        recent = Attempt.objects.filter(
            pool=self.pool, ended_at__gt=self.at - AVOID_FOR, outcome__in=[Outcome.MISPLACED, Outcome.NO_NODE]
        )
        refusing = defaultdict[int, set[str]](set)
        for workload_id, outcome, nodes in recent.order_by().values_list("workload", "outcome", "nodes"):
            refusing[workload_id].update(nodes if outcome == Outcome.MISPLACED else [NEW_NODE])
        return refusing

    def _add_candidate(self, row: QueueRow, source_ids: Iterable[int], refusing_nodes: set[str] | None) -> None:
        """Makes the workload a candidate, unless its size or its node constraints make it `impossible` or `blocked`."""
        request = row.workload.to_request(since=row.since, guest=not row.leads)
        is_workspace = row.kind == WorkloadKind.WORKSPACE
        constraints = self.volume_constraints.for_workload(
            request.id, request.project, source_ids, is_workspace=is_workspace
        )
        unschedulable = self._unschedulable_reason(request)
        if unschedulable or constraints.is_impossible:
            self.impossible[request.id] = unschedulable or constraints.reason
            return
        if refusing_nodes:
            constraints &= constraints_after_misplacement(refusing_nodes)
        constraints &= self.calendar.for_request(request, row.grace_period)
        if row.retry_at:
            constrained = request._replace(avoid=constraints.avoid)
            constraints &= constraints_after_failure(self.state, constrained, row.failed_on, row.retry_at, self.at)
        if constraints.must_wait:
            self.blocked[request.id] = constraints.reason
            return
        if constraints.reason:
            self.avoidance_reasons[request.id] = constraints.reason
            request = request._replace(avoid=constraints.avoid)
        self._candidates.append(Candidate(request, row.answers_to_id or row.requester_id, row.project_path))

    def _unschedulable_reason(self, request: SchedulingRequest) -> str:
        """Requests that are alike share one answer, so a long queue costs little."""
        shape = request.project, request.wanted, request.preemptible
        if shape not in self._unschedulable_reasons:
            unschedulable = unschedulable_reason(self.state, request)
            self._unschedulable_reasons[shape] = unschedulable.reason if unschedulable else ""
        return self._unschedulable_reasons[shape]

    def _enqueue_candidates(self) -> None:
        """A limit goes first to the candidates that have a reservation, then by priority, and then by age."""
        self._candidates.sort(
            key=lambda candidate: (not self.queued[candidate.request.id].reservation_kind, -candidate.request.priority)
        )
        reasons = self._admission_checks.blocking_reasons(self.state, self._candidates)
        for request, _, _ in self._candidates:
            reason = reasons.get(request.id) or self.calendar.loan_conflict(request)
            if reason:
                self.blocked[request.id] = reason
            else:
                self.state.enqueue(request)

    def _restore_reservation(self, workload_id: int, reservation: Reservation) -> None:
        state = self.state
        nodes = tuple(reservation.nodes)
        if not all(name in state.nodes for name in nodes):
            return
        if reservation.kind == ReservationKind.CLAIM:
            state.add_nomination(workload_id, nodes, reservation.related_ids)
        else:
            state.add_hold(workload_id, nodes, self.backfilled.intersection(reservation.related_ids, state.running))
