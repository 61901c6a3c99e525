"""A preemption with moves that is being planned: who is stopped, who is moved, and where everybody goes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.preemption_rights import PreemptionRights
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation, SchedulingRequest


class Member(NamedTuple):
    """One worker, or the launcher, of the preemptor or of moved work."""

    request: SchedulingRequest
    rank: int  # its position in the gang's nodes
    needs: Resources


class Clearing(NamedTuple):
    """A way to make room on one node."""

    cost: tuple[int, float]  # the charge that is moved, and then the work that is lost
    stops: list[Allocation]
    moves: list[Allocation]


def members_of(request: SchedulingRequest, size: Size) -> list[Member]:
    needs = [size.per_worker] * size.workers + ([size.launcher] if size.launcher else [])
    return [Member(request, rank, resources) for rank, resources in enumerate(needs)]


def may_be_moved(pool: PoolState, allocation: Allocation, now: float) -> bool:
    """Work whose project is beyond a limit or its cap on uncharged work could not start again, so it is not moved."""
    if allocation.sharers:  # they move only all together, so that they touch no more GPUs than before
        return allocation.size.gpus > 0 and all(may_be_moved(pool, sharer, now) for sharer in allocation.sharers)
    if allocation.gpu and not pool.rules.gpu_sharing:
        return False
    project = pool.branches.get(allocation.request.project)
    if not project or not allocation.request.preemptible:
        return False
    if not pool.topology.knows(allocation.request.wanted.within):  # the pool has lost that level since
        return False
    if now < allocation.movable_at or now - allocation.started_at < pool.rules.min_runtime:
        return False
    if not allocation.size.charge:
        return project.uncharged.fits_in(pool.uncharged_cap)
    return not project.would_pass_limit(0)


class MovePlan(PreemptionPlan):
    """`victims` are stopped and lose their quota. `moved` work keeps its quota, so no floor protects it."""

    def __init__(
        self, pool: PoolState, now: float, request: SchedulingRequest, size: Size, rights: PreemptionRights
    ) -> None:
        super().__init__(pool, now, request, size, rights)
        self.moved: dict[int, Allocation] = {}
        self.places: dict[Member, NodeState] = {}

    def freed_nodes(self) -> list[NodeState]:
        """The nodes on which the plan has left more room than they had."""
        nodes = self.pool.nodes
        return [nodes[name] for name, freed in self._freed.items() if name in nodes and max(freed.amounts) > 0]

    def place(self, member: Member, node: NodeState) -> None:
        self.places[member] = node
        self._freed[node.name] = self._freed.get(node.name, NOTHING) - member.needs

    def unplace(self, member: Member) -> None:
        node = self.places.pop(member)
        self._freed[node.name] += member.needs

    def nodes_of(self, request: SchedulingRequest, size: Size) -> tuple[str, ...]:
        return tuple(self.places[member].name for member in members_of(request, size))

    def count_moved(self, allocation: Allocation, sign: int) -> None:
        """Adds the room that moved work leaves, or with a `sign` of -1 takes it back."""
        if sign > 0:
            self.moved[allocation.request.id] = allocation
        else:
            del self.moved[allocation.request.id]
        self._count_freed(allocation, sign)

    def rank_candidates(self, allocations: Iterable[Allocation]) -> list[tuple[float, Allocation]]:
        return super().rank_candidates(work for work in self.units(allocations) if work.request.id not in self.moved)

    def apply(self, clearing: Clearing) -> None:
        for allocation in clearing.stops:
            self.try_add_victim(allocation)
        for allocation in clearing.moves:
            self.count_moved(allocation, 1)

    def find_clearing(self, node: NodeState, needed: Resources, movable: Collection[Allocation]) -> Clearing | None:
        """Stops what it may on the node, and moves as little of `movable` as it can. It leaves the plan as it was."""
        movable_ids = {allocation.request.id for allocation in movable}
        candidates = {work.request.id: work for _, work in self.rank_candidates(node.allocations.values())}
        for work in sorted(movable, key=lambda work: (work.size.charge, self.cost(work), -work.request.id)):
            candidates.setdefault(work.request.id, work)
        while True:
            chosen = self._first_that_suffice(node, needed, candidates.values())
            if chosen is None:
                return None
            # A floor lets one large victim go where it would not let several small ones, so the largest are stopped.
            chosen.sort(key=lambda work: (work.request.id in movable_ids, -work.size.charge))
            stops, moves = self._divide_at_floors(chosen)
            immovable = [work for work in moves if work.request.id not in movable_ids]
            if not immovable:
                return Clearing((sum(work.size.charge for work in moves), sum(map(self.cost, chosen))), stops, moves)
            del candidates[immovable[-1].request.id]

    def _units_of(self, gpu: SharedGpu) -> list[Allocation]:
        """All of a GPU's sharers if they can be moved, and otherwise those that can be stopped."""
        staying = gpu.staying
        together = self._as_unit(staying) if staying else None
        return [together] if together and may_be_moved(self.pool, together, self.now) else super()._units_of(gpu)

    def _first_that_suffice(
        self, node: NodeState, needed: Resources, candidates: Iterable[Allocation]
    ) -> list[Allocation] | None:
        """Takes candidates in their order until `needed` fits, and then leaves out those that it fits without."""
        room = self.room_on(node)
        taken = []
        for allocation in candidates:
            if needed.fits_in(room):
                break
            freed = allocation.size.on_node(allocation.nodes, node.name)
            taken.append((allocation, freed))
            room += freed
        if not needed.fits_in(room):
            return None
        chosen = []
        for allocation, freed in reversed(taken):
            if needed.fits_in(room - freed):
                room -= freed
            else:
                chosen.append(allocation)
        return chosen[::-1]

    def _divide_at_floors(self, allocations: list[Allocation]) -> tuple[list[Allocation], list[Allocation]]:
        """Those that may be stopped, one after another, and the rest."""
        stops = []
        rest = []
        for allocation in allocations:
            if self._floors(allocation) is not None and self.try_add_victim(allocation):
                stops.append(allocation)
            else:
                rest.append(allocation)
        for allocation in reversed(stops):
            self.undo_last_victim(allocation)
        return stops, rest
