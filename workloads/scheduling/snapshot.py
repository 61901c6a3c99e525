"""Reads a pool's nodes, quotas, attempts and queue from the database into the scheduler's `PoolState`."""

from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from functools import cached_property

from django.db.models import Max, Q
from django.utils import timezone

from quotas.models import Node, Pool
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.extras import as_extras
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import NOTHING, ResourceRequest, Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.work import NEW_NODE, Allocation, SchedulingRequest
from quotas.selectors.pool_state import empty_pool_state
from workloads.models import Attempt, DataSource
from workloads.models.queue import ReservationKind
from workloads.models.relations import pool_choices_by_workload
from workloads.scheduling.admission_checks import AdmissionChecks
from workloads.scheduling.borrowing_history import load_borrowing
from workloads.scheduling.limit_rules import LimitRules
from workloads.scheduling.loan_constraints import LoanConstraints
from workloads.scheduling.node_constraints import (
    UNCONSTRAINED,
    NodeConstraintResolver,
    NodeConstraints,
    constraints_of_gpu_memory,
    volumes_by_workload,
)
from workloads.scheduling.ordered_limit import Candidate
from workloads.scheduling.retries import constraints_after_failure, constraints_after_misplacements
from workloads.scheduling.rows import AttemptRow, QueueRow, Reservation, read_attempts, read_queue, resources_by_node
from workloads.scheduling.turns import load_last_starts
from workloads.scheduling.window_constraints import WindowConstraints
from workloads.specs.states import Outcome

DRY_RUN_ID = 2**63  # for a request that is only tried. It is newer than any real workload's id.
MAX_CYCLE_DURATION = timedelta(minutes=5)


class PoolSnapshot:
    """`state` is for the scheduler. The other attributes say what was left out of it and why, by workload id."""

    def __init__(self, pool: Pool, rules: LimitRules | None = None) -> None:
        """Snapshots that are taken together can share `rules`, so that budgets and limits are read once."""
        self.pool = pool
        self.at = timezone.now()
        self._node_moved_at = Node.objects.filter(pool=pool).aggregate(latest=Max("moved_at"))["latest"]
        self._occupied = self._occupied_by_other_pools()
        self.state = empty_pool_state(pool, blocked=self._abandoned_nodes(), occupied=self._occupied)
        self.backfilled: set[int] = set()  # running on nodes that are held for another workload
        self.returning: set[int] = set()  # preempted, and going back to the queue once they have exited
        self.queued: dict[int, QueueRow] = {}
        self.reserved: set[int] = set()  # queued, with a nomination or a hold in the database
        self.with_next_pool: set[int] = set()  # queued, with a further pool to try after this one
        self.impossible: dict[int, str] = {}  # why a workload could never start here, as things stand
        self.avoidance_reasons: dict[int, str] = {}  # why a workload may not use some nodes
        self.volume_constraints = NodeConstraintResolver(pool)
        self.loan_constraints = LoanConstraints(pool, self.state, self.now)
        self.admission_checks = AdmissionChecks(self.state, self.loan_constraints, rules or LimitRules())
        self._without_nodes: dict[int, str] = {}  # why a workload may use no node for now
        self._unbound: dict[int, AttemptRow] = {}  # the attempts that wait for a node to be added
        self._attachers = defaultdict[int, set[int]](set)  # by single-node volume, the running workloads that mount it
        self._unschedulable_reasons: dict[tuple[int, ResourceRequest, bool], str] = {}
        self._gpu_memory_constraints: dict[ResourceRequest, NodeConstraints] = {}
        load_borrowing(pool, self.state, self.at)
        self._read_work()
        self.state.update_shares()

    @cached_property
    def windows(self) -> WindowConstraints:
        return WindowConstraints(self.pool, self.state)

    @property
    def now(self) -> float:
        return self.at.timestamp()

    @property
    def used(self) -> int:
        return self.state.used

    @property
    def blocked(self) -> dict[int, str]:
        """Why each workload that could start some day may not start for now."""
        reasons = {workload_id: self.blocking_reason(workload_id) for workload_id in self.queued}
        return {workload_id: reason for workload_id, reason in reasons.items() if reason}

    def blocking_reason(self, workload_id: int) -> str:
        return self._without_nodes.get(workload_id) or self.admission_checks.blocking_reason(workload_id)

    def for_gpu_memory(self, wanted: ResourceRequest) -> NodeConstraints:
        if not wanted.gpu_memory:
            return UNCONSTRAINED
        if wanted not in self._gpu_memory_constraints:
            self._gpu_memory_constraints[wanted] = constraints_of_gpu_memory(self.state, wanted)
        return self._gpu_memory_constraints[wanted]

    def is_unbound(self, workload_id: int) -> bool:
        """Whether its attempt waits for a node to be added."""
        return workload_id in self._unbound

    def estimate_starts(self, returning: Collection[int]) -> dict[int, float]:
        """Plays the state forward, which uses it up.

        The simulation ignores maintenance windows, so a workload that would meet a further one gets no estimate.
        """
        requests = dict(self.state.queue)
        estimates = {}
        for workload_id, start in estimate_starts(self.state, self.now, returning).items():
            windows_then = self.windows.conflicting_windows(requests[workload_id], None, start)
            windows_now = self.windows.conflicting_windows(requests[workload_id], None, self.now)
            if windows_then == windows_now:
                estimates[workload_id] = start
        return estimates

    def _occupied_by_other_pools(self) -> dict[str, Resources]:
        """A node that has changed pools may still run attempts that its old pool admitted."""
        if not self._node_moved_at:
            return {}
        live = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False, ended_at=None)
        before_the_move = live.filter(admitted_at__lt=self._node_moved_at + MAX_CYCLE_DURATION)
        others = before_the_move.exclude(pool=self.pool)
        own_resource = Q(gpu_resource__in=["", self.pool.counted_resource])
        occupied = resources_by_node(others.filter(own_resource))
        for resource in others.exclude(own_resource).order_by().values_list("gpu_resource", flat=True).distinct():
            for name, taken in resources_by_node(others.filter(gpu_resource=resource)).items():
                slices = Resources(extras=as_extras({resource: taken.gpus}))
                occupied[name] = occupied.get(name, NOTHING) + taken._replace(gpus=0) + slices
        return occupied

    def _abandoned_nodes(self) -> set[str]:
        """Lost nodes that may still run the pods of ended attempts. They take no work until those pods are gone."""
        ended = Attempt.objects.filter(cluster=self.pool.cluster_id, check_at__isnull=False, ended_at__isnull=False)
        return {name for names in ended.order_by().values_list("abandoned_nodes", flat=True) for name in names}

    def _read_work(self) -> None:
        load_last_starts(self.pool.pk, self.state)
        self._read_workloads(attempts=Q(), entries=Q())
        self._complete_state()

    def _read_workloads(self, *, attempts: Q, entries: Q) -> None:
        """Adds the attempts and the queue entries that meet these conditions."""
        attempt_rows = {row.workload.id: row for row in read_attempts(self.pool.pk, attempts)}
        queue_rows = read_queue(self.pool.pk, entries)
        for queue_row in queue_rows:  # An attempt may have ended, and its workload queued again, between the queries.
            attempt_rows.pop(queue_row.workload.id, None)
        workloads = [row.workload for row in attempt_rows.values()] + [row.workload for row in queue_rows]
        if not workloads:
            return
        volumes = volumes_by_workload(workloads)
        misplacements = constraints_after_misplacements(self.pool.pk, attempts, self.at)
        for workload_id in attempt_rows.keys() & volumes.keys():
            for volume in volumes[workload_id]:
                if volume.is_for_one_node:
                    self._attachers[volume.pk].add(workload_id)
        for workload_id, attempt_row in attempt_rows.items():
            self._add_attempt(attempt_row, volumes.get(workload_id, ()), misplacements.get(workload_id, UNCONSTRAINED))
        for row in queue_rows:
            workload_id = row.workload.id
            self._add_entry(row, volumes.get(workload_id, ()), misplacements.get(workload_id, UNCONSTRAINED))
        pool_ids = pool_choices_by_workload([row.workload.id for row in queue_rows if row.has_pool_choices])
        for workload_id, choices in pool_ids.items():
            if self.queued[workload_id].position + 1 < len(choices):
                self.with_next_pool.add(workload_id)

    def _complete_state(self) -> None:
        """Adds what depends on all the other work: the room of unbound pods, the limits, and the reservations."""
        for workload_id in sorted(self._unbound):
            self._place_unbound_allocation(self.state.running[workload_id])
        self.admission_checks.apply(self.now)
        for workload_id in sorted(self.reserved):
            row = self.queued[workload_id]
            if workload_id in self.state.queue and (row.leads or row.is_nominated):
                self._restore_reservation(workload_id, row.reservation)

    def _add_attempt(self, row: AttemptRow, volumes: Collection[DataSource], misplaced: NodeConstraints) -> None:
        request = row.workload.to_request()
        constraints = UNCONSTRAINED
        if request.preemptible and not row.outcome:
            constraints = self._constraints_on_a_move(row, request, volumes) & misplaced
            if constraints.must_wait or constraints.is_impossible:
                request = request._replace(avoid=self._all_nodes)
            elif constraints.avoid:
                request = request._replace(avoid=constraints.avoid)
        self._add_allocation(row, request)
        self._note_dependencies(request.id, volumes, constraints)

    def _constraints_on_a_move(
        self, row: AttemptRow, request: SchedulingRequest, volumes: Collection[DataSource]
    ) -> NodeConstraints:
        """A running workload may be moved only to where it would be allowed to start again."""
        if not self.admission_checks.could_restart(request.person, row.workload.project__path, row.size.charge):
            return NodeConstraints(must_wait=True)
        if any(len(self._attachers.get(volume.pk, ())) > 1 for volume in volumes):
            return NodeConstraints(must_wait=True)  # Other work keeps its volume on the node that it is on.
        constraints = self.volume_constraints.for_volumes(volumes, request.project, is_detached=True)
        constraints &= self.volume_constraints.for_only_nodes(row.workload.only_nodes)
        constraints &= self.for_gpu_memory(request.wanted)
        return constraints & self.windows.for_request(request, row.workload.grace_period, self.now)

    def _add_allocation(self, row: AttemptRow, request: SchedulingRequest) -> None:
        slices = self.state.shapes.slices
        if slices:
            row = row._replace(size=slices.held_by(row.size, row.nodes, row.gpu_resource))
        self.state.add_allocation(row.to_allocation(request, self.now))
        if row.is_backfill:
            self.backfilled.add(request.id)
        if row.outcome == Outcome.PREEMPTED:
            self.returning.add(request.id)
        if NEW_NODE in row.nodes:
            self._unbound[request.id] = row

    def _place_unbound_allocation(self, allocation: Allocation) -> None:
        """Kubernetes binds a pod that waits for a new node wherever there is room first, so it is counted there."""
        state = self.state
        size = allocation.size
        if allocation.gpu:
            self._place_unbound_sharer(allocation, allocation.gpu)
            return
        unbound_workers = allocation.nodes[: size.workers].count(NEW_NODE)
        unbound_launcher = size.launcher if allocation.nodes[size.workers :] == (NEW_NODE,) else None
        if unbound_workers:
            unbound = Size(size.per_worker, workers=unbound_workers, charge=0, launcher=unbound_launcher)
        else:
            unbound = Size(unbound_launcher or NOTHING, workers=1, charge=0)
        # Kubernetes knows nothing of the nodes that it should avoid, or of where work that cannot be preempted may go.
        request = allocation.request._replace(avoid=frozenset(), preemptible=True)
        request = state.topology.as_pods_are_bound(request, allocation.nodes)
        placement = iter(find_placement(state, request, unbound) or ())
        state.release(allocation.request.id)
        allocation.nodes = tuple(next(placement, name) if name == NEW_NODE else name for name in allocation.nodes)
        state.add_allocation(allocation)

    def _place_unbound_sharer(self, allocation: Allocation, gpu: SharedGpu) -> None:
        """It goes where another sharer of its GPU is. The first looks for a node with room for them all."""
        state = self.state
        fellows = (other for other in state.shared_gpus.values() if other.index == gpu.index and other is not gpu)
        nodes: tuple[str, ...] | None
        nodes = next(((other.node,) for other in fellows if other.project == gpu.project and other.sharers), None)
        request = allocation.request._replace(avoid=frozenset(), preemptible=True)
        for needed in gpu.now._replace(gpus=1), allocation.size.per_worker:
            nodes = nodes or find_placement(state, request, Size(needed, workers=1, charge=0))
        if nodes:
            state.release(allocation.request.id)
            allocation.nodes = nodes
            state.add_allocation(allocation)

    def _add_entry(self, row: QueueRow, volumes: Collection[DataSource], misplaced: NodeConstraints) -> None:
        """Makes the workload a candidate, unless it is `impossible`, or may use no node for now."""
        request = row.workload.to_request(since=row.since, guest=row.is_guest)
        self.queued[request.id] = row
        if row.reservation_kind:
            self.reserved.add(request.id)
        constraints = self.volume_constraints.for_volumes(volumes, request.project)
        unschedulable = self._unschedulable_reason(request)
        if unschedulable or constraints.is_impossible:
            self.impossible[request.id] = unschedulable or constraints.reason
            self._note_dependencies(request.id, volumes, constraints)
            return
        constraints &= self.volume_constraints.for_only_nodes(row.workload.only_nodes)
        constraints &= self.for_gpu_memory(request.wanted)
        constraints &= misplaced & self.windows.for_request(request, row.workload.grace_period, self.now)
        if row.retry_at:
            constrained = request._replace(avoid=constraints.avoid)
            constraints &= constraints_after_failure(self.state, constrained, row.failed_on, row.retry_at, self.at)
        self._note_dependencies(request.id, volumes, constraints)
        if constraints.must_wait:
            self._without_nodes[request.id] = constraints.reason
            return
        if constraints.reason:
            self.avoidance_reasons[request.id] = constraints.reason
            request = request._replace(avoid=constraints.avoid)
        is_reserved = bool(row.reservation_kind)
        candidate = Candidate.of(request, self.state.shapes, row.workload.project__path, is_reserved=is_reserved)
        self.admission_checks.add(candidate)

    def _note_dependencies(
        self, workload_id: int, volumes: Collection[DataSource], constraints: NodeConstraints
    ) -> None:
        """For a snapshot that is kept up to date, which must know what else can change a workload's constraints."""

    def _unschedulable_reason(self, request: SchedulingRequest) -> str:
        """Requests that are alike share one answer, so a long queue costs little."""
        shape = request.project, request.wanted, request.preemptible
        if shape not in self._unschedulable_reasons:
            unschedulable = unschedulable_reason(self.state, request)
            self._unschedulable_reasons[shape] = unschedulable.reason if unschedulable else ""
        return self._unschedulable_reasons[shape]

    def _restore_reservation(self, workload_id: int, reservation: Reservation) -> None:
        state = self.state
        nodes = tuple(reservation.nodes)
        if not all(name in state.nodes for name in nodes):
            return
        if reservation.kind == ReservationKind.CLAIM:
            state.add_nomination(workload_id, nodes, reservation.related_ids, reservation.gpu_index)
        else:
            backfilled = [key for key in reservation.related_ids if key in self.backfilled]
            state.add_hold(workload_id, nodes, backfilled, granted_at=reservation.granted_at)

    @cached_property
    def _all_nodes(self) -> frozenset[str]:
        return frozenset([*self.state.nodes, NEW_NODE])
