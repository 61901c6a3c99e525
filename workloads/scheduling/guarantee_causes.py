"""Why a request that fits its project's guarantee waits: for a reason of its own, or for a cause in the pool."""

from collections.abc import Collection
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from quotas.scheduler.obstacles import ObstacleCause, ObstacleFinder
from quotas.scheduler.work import SchedulingRequest
from workloads.accounting.personal_limits import GpusPerPerson
from workloads.scheduling.node_constraints import NodeConstraints, volumes_by_workload
from workloads.scheduling.ordered_limit import Candidate
from workloads.scheduling.snapshot import PoolSnapshot

# A protection such as `min_runtime` is still the cause for this long after its end, until a cycle has acted on that.
CYCLE_MARGIN_SECONDS = 60


class OuterCause(StrEnum):
    """The causes that the scheduler does not know of."""

    CLUSTER_DOWN = "cluster_down"
    MAINTENANCE = "maintenance"
    POOL_SHORT = "pool_short"
    SCHEDULER_BEHIND = "scheduler_behind"


class Cause(NamedTuple):
    kind: OuterCause | ObstacleCause
    explanation: str  # It names no workload, and no other project.


class CauseFinder:
    """Answers for the given queued requests. It changes nothing in the snapshot."""

    def __init__(self, snapshot: PoolSnapshot, requests: Collection[SchedulingRequest]) -> None:
        self.snapshot = snapshot
        self.state = snapshot.state
        self._obstacles = ObstacleFinder(self.state, snapshot.now - CYCLE_MARGIN_SECONDS)
        self._volumes = volumes_by_workload([snapshot.queued[request.id].workload for request in requests])

    def has_own_reason(self, request: SchedulingRequest) -> bool:
        """Whether its budget, its person's limit, a loan's end, its back-off or its volumes hold the request back.

        Call this in the order of the queue, since a request counts against its person's limit for the later ones.
        """
        snapshot = self.snapshot
        volumes = snapshot.volume_constraints.for_volumes(self._volumes.get(request.id, ()), request.project)
        if request.id in self.state.queue:
            return bool(volumes.avoid) and self._lacks_only_avoided_nodes(request)
        if volumes.must_wait or not self._maintenance(request).must_wait:
            return True
        # A window on the whole pool has kept the request from the snapshot's other checks, so they are made here.
        row = snapshot.queued[request.id]
        if row.retry_at and row.retry_at > snapshot.at:
            return True
        return self._is_over_budget_or_limit(request, row.workload.project__path)

    def find(self, request: SchedulingRequest) -> Cause:
        """For a request that has no reason of its own."""
        cluster_error = self.snapshot.pool.cluster.unavailable_reason
        if cluster_error:
            return Cause(OuterCause.CLUSTER_DOWN, cluster_error)
        maintenance = self._maintenance(request)
        if maintenance.must_wait:
            return Cause(OuterCause.MAINTENANCE, maintenance.reason)
        is_nominated = request.id in self.state.nominations
        charge = 0 if is_nominated else self.state.shapes.size(request.wanted).charge
        if not self.state.branches[request.project].has_guarantee_for(charge):
            return self._explain_shrunk_guarantee(request, maintenance)

        obstacle = self._obstacles.find(request)
        if not obstacle:
            return Cause(OuterCause.SCHEDULER_BEHIND, "Nothing is in its way. Check that the workers are running.")
        lacks_avoided_nodes = bool(request.avoid) and self._lacks_only_avoided_nodes(request)
        if maintenance.avoid and (lacks_avoided_nodes or obstacle.cause is ObstacleCause.NODES_UNAVAILABLE):
            return Cause(OuterCause.MAINTENANCE, maintenance.reason)
        if lacks_avoided_nodes:
            return Cause(ObstacleCause.NODES_AVOIDED, self.snapshot.avoidance_reasons[request.id])
        return Cause(obstacle.cause, obstacle.sentence)

    def _explain_shrunk_guarantee(self, request: SchedulingRequest, maintenance: NodeConstraints) -> Cause:
        state = self.state
        project = state.branches[request.project]
        shown = state.shapes.shown
        explanation = (
            f"The pool can offer {shown(state.capacity)} of the {shown(state.promised)} {state.shapes.unit}s that are "
            f"guaranteed in it, so this guarantee has shrunk from {shown(project.promised)} to "
            f"{shown(project.guaranteed)}."
        )
        closed = [state.nodes[name] for name in maintenance.avoid & state.nodes.keys() if not state.nodes[name].usable]
        if state.capacity + sum(state.shapes.units_in(node.offered) for node in closed) >= state.promised:
            return Cause(OuterCause.MAINTENANCE, f"{maintenance.reason} {explanation}")
        return Cause(OuterCause.POOL_SHORT, explanation)

    def _lacks_only_avoided_nodes(self, request: SchedulingRequest) -> bool:
        """Whether no protected work would be in the request's way, if it could use every node."""
        obstacle = self._obstacles.find(request)
        if not obstacle:
            return False
        if obstacle.cause is ObstacleCause.NODES_AVOIDED:
            return True
        on_any_node = self._obstacles.find(request._replace(avoid=frozenset()))
        return not on_any_node or (on_any_node != obstacle and on_any_node.cause is ObstacleCause.NO_ROOM_TO_MOVE)

    def _is_over_budget_or_limit(self, request: SchedulingRequest, project_path: str) -> bool:
        checks = self.snapshot.admission_checks
        charge = self.state.shapes.size(request.wanted).charge
        if checks.budget_reason(request.person, project_path, charge):
            return True
        if not self.state.shapes.has_gpus or not checks.rules.limits_people(project_path):
            return False
        candidate = Candidate.of(request, self.state.shapes, project_path, is_reserved=False)
        return bool(checks.rules.take_personal_gpus(self._personal_gpus, candidate))

    def _maintenance(self, request: SchedulingRequest) -> NodeConstraints:
        grace_period = self.snapshot.queued[request.id].workload.grace_period
        return self.snapshot.windows.for_request(request, grace_period, self.snapshot.now)

    @cached_property
    def _personal_gpus(self) -> GpusPerPerson:
        return GpusPerPerson.running(person_ids=None)
