"""Why a request that fits its project's guarantee is not starting. A sentence names no other project or work."""

from collections.abc import Hashable
from enum import StrEnum
from functools import cached_property, partial
from typing import NamedTuple

from quotas.scheduler.holds import HoldAccess, HoldRules
from quotas.scheduler.limits import fits_fixed_bounds, over_quota_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.part_placement import GpuChoices, choose_gpu
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import format_duration


class ObstacleCause(StrEnum):
    VICTIMS_STOPPING = "victims_stopping"  # room is kept for the request, and it starts once that is free
    QUOTA = "quota"  # a limit, or a department's guarantee for work that cannot be preempted
    NODES_UNAVAILABLE = "nodes_unavailable"  # nodes take no work, or other people's pods fill them
    NODES_AVOIDED = "nodes_avoided"
    NOT_PREEMPTIBLE = "not_preemptible"  # with unmanaged pods
    MIN_RUNTIME = "min_runtime"
    MOVED_LATELY = "moved_lately"
    HOLD = "hold"
    KEPT_FOR_OTHERS = "kept_for_others"
    NO_ROOM_TO_MOVE = "no_room_to_move"


class Obstacle(NamedTuple):
    cause: ObstacleCause
    sentence: str


_ONE_GPU = Size(Resources(gpus=1), workers=1, charge=1)

# What can keep work in its place, from the most lasting on.
_PROTECTIONS = ObstacleCause.NOT_PREEMPTIBLE, ObstacleCause.MIN_RUNTIME, ObstacleCause.MOVED_LATELY

_SENTENCES = {
    ObstacleCause.VICTIMS_STOPPING: "Room is kept for it, and it starts when the work in its way has stopped.",
    ObstacleCause.NODES_UNAVAILABLE: "Too few of the pool's nodes can take work of its size now.",
    ObstacleCause.NODES_AVOIDED: "The nodes that it may use are too few for it.",
    ObstacleCause.NOT_PREEMPTIBLE: "Work that cannot be preempted or moved is in its way.",
    ObstacleCause.MIN_RUNTIME: "The workloads that could make room for it have not yet run for {min_runtime}.",
    ObstacleCause.MOVED_LATELY: "Work in its way was moved a short while ago, and may not be moved again yet.",
    ObstacleCause.HOLD: "The room that it could get is held for larger work that has waited long.",
    ObstacleCause.KEPT_FOR_OTHERS: "The room that it could get is kept for work that is about to start.",
    ObstacleCause.NO_ROOM_TO_MOVE: "The work in its way may not be stopped, and no room was found to move it to.",
}


def guarantee_obstacle(pool: PoolState, request: SchedulingRequest, now: float) -> Obstacle | None:
    """None if the queued request does not fit its project's guarantee, or if nothing keeps it from starting."""
    return ObstacleFinder(pool, now).find(request)


class ObstacleFinder:
    """Answers for many requests at one moment, and scans the pool only once for those that are alike."""

    def __init__(self, pool: PoolState, now: float) -> None:
        pool.update_guarantees()
        self.pool = pool
        self.now = now
        self.hold_rules = HoldRules(pool, now)
        self._causes: dict[Hashable, ObstacleCause] = {}

    def find(self, request: SchedulingRequest) -> Obstacle | None:
        pool = self.pool
        project = pool.branches[request.project]
        size = pool.shapes.size(request.wanted)
        is_nominated = request.id in pool.nominations  # then the project's load has it already
        if request.guest or not size.charge or not project.has_guarantee_for(0 if is_nominated else size.charge):
            return None
        if is_nominated:
            return self._describe(ObstacleCause.VICTIMS_STOPPING)
        if size.is_part and choose_gpu(GpuChoices(pool, request, size)):
            return None
        if project.would_pass_limit(size.charge) or not fits_fixed_bounds(pool, request, size):
            return Obstacle(ObstacleCause.QUOTA, over_quota_reason(pool, request, size) or "")
        rules = self.hold_rules
        if any(rules.access(hold, request, size) is HoldAccess.BARRED for hold in rules.holds_on_quota(request, size)):
            return self._describe(ObstacleCause.HOLD)
        if find_placement(pool, request, size):
            return None
        closed_holds = rules.closed_holds(request, size).barred
        key = size, request.node_rules, closed_holds
        if key not in self._causes:
            self._causes[key] = self._find_cause(request, size, closed_holds)
        return self._describe(self._causes[key])

    def _describe(self, cause: ObstacleCause) -> Obstacle:
        return Obstacle(cause, _SENTENCES[cause].format(min_runtime=format_duration(self.pool.rules.min_runtime)))

    def _find_cause(self, request: SchedulingRequest, size: Size, closed_holds: frozenset[int]) -> ObstacleCause:
        """Begins with an empty pool and puts back one obstacle after another, until the request does not fit."""
        holds_workers = partial(self.pool.topology.holds_workers, request, size)
        rooms = {node: node.offered for node in self.pool.nodes.values() if node.usable}
        if not holds_workers(rooms):
            return ObstacleCause.NODES_UNAVAILABLE
        rooms = {node: room for node, room in rooms.items() if node.admits(request)}
        if not holds_workers(rooms):
            return ObstacleCause.NODES_AVOIDED
        for cause in _PROTECTIONS:
            rooms = _without(rooms, self._protected[cause])
            if not holds_workers(rooms):
                return cause
        rooms = {node: room for node, room in rooms.items() if not (node.hold and node.hold.request.id in closed_holds)}
        if not holds_workers(rooms):
            return ObstacleCause.HOLD
        if not holds_workers(_without(rooms, self._kept)):
            return ObstacleCause.KEPT_FOR_OTHERS
        return ObstacleCause.MIN_RUNTIME if self._has_fresh_borrowers else ObstacleCause.NO_ROOM_TO_MOVE

    @cached_property
    def _protected(self) -> dict[ObstacleCause, dict[str, Resources]]:
        """For each of the protections, what it covers on every node."""
        taken: dict[ObstacleCause, dict[str, Resources]] = {cause: {} for cause in _PROTECTIONS}
        for allocation in self.pool.running.values():
            cause = self._protection_of(allocation)
            if cause:
                _add_members(taken[cause], allocation.size, allocation.nodes)
        for gpu in self.pool.shared_gpus.values():  # the most lasting protection of any sharer covers the GPU
            causes = set(map(self._protection_of, gpu.sharers.values()))
            for cause in [cause for cause in _PROTECTIONS if cause in causes][:1]:
                _add_members(taken[cause], _ONE_GPU, (gpu.node,))
        return taken

    @cached_property
    def _kept(self) -> dict[str, Resources]:
        kept: dict[str, Resources] = {}
        for nomination in self.pool.nominations.values():
            _add_members(kept, nomination.size, nomination.nodes)
        for allocation in self.pool.running.values():
            if allocation.moves_to:
                _add_members(kept, allocation.size, allocation.moves_to)
        for gpu in self.pool.shared_gpus.values():
            if gpu.later.gpus and not gpu.staying:
                _add_members(kept, _ONE_GPU, (gpu.node,))
        return kept

    @cached_property
    def _has_fresh_borrowers(self) -> bool:
        """Whether borrowers that `min_runtime` still protects could make room for moved work later."""
        return any(
            self._protection_of(allocation) is ObstacleCause.MIN_RUNTIME and self._is_borrowed(allocation)
            for allocation in self.pool.running.values()
        )

    def _protection_of(self, allocation: Allocation) -> ObstacleCause | None:
        if allocation.stopping:
            return None
        if not allocation.request.preemptible:
            return ObstacleCause.NOT_PREEMPTIBLE
        if self.now - allocation.started_at < self.pool.rules.min_runtime:
            return ObstacleCause.MIN_RUNTIME
        if self.now < allocation.movable_at and not self._is_borrowed(allocation):
            return ObstacleCause.MOVED_LATELY
        return None

    def _is_borrowed(self, allocation: Allocation) -> bool:
        project = self.pool.branches.get(allocation.request.project)
        return not project or not allocation.size.charge or project.load > project.guaranteed


def _add_members(taken: dict[str, Resources], size: Size, nodes: tuple[str, ...]) -> None:
    """A part's GPU is left out."""
    for name, resources in (size.joining() if size.is_part else size).members(nodes):
        taken[name] = taken.get(name, NOTHING) + resources


def _without(rooms: dict[NodeState, Resources], taken: dict[str, Resources]) -> dict[NodeState, Resources]:
    return {node: room - taken[node.name] if node.name in taken else room for node, room in rooms.items()}
