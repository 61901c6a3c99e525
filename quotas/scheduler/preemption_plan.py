"""A preemption that is being planned: its victims so far, what they cost and what they free. The pool is not touched.

A branch's *floor* is its guarantee or its share, depending on the preemptor's rights. A victim may be preempted only
while its branches are above their floors. Sharers of one GPU are one victim, since they free it only together.
"""

from collections.abc import Callable, Hashable, Iterable
from math import inf
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.pinned_work import needs_spare_room, spare_room
from quotas.scheduler.preemption_rights import PreemptionRights
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu, as_one_allocation
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import WHOLE_GPU

RESTART_COST_SECONDS = 300  # what any preemption is taken to cost, on top of the time that the attempt has run
_UNCHARGED_WEIGHT = 0.1  # stands in for the charge of work that is charged nothing
_WITHIN_SHARE_PENALTY = 1e15  # makes a borrower within its share dearer than any that is above its share
_MAX_SEARCH_STEPS = 2000

_Floors = tuple[tuple[QuotaTreeNode, int], ...]
_RankedCandidates = list[tuple[float, Allocation]]  # with their costs, the cheapest first


class VictimSet(NamedTuple):
    cost: float
    victims: list[Allocation]


def lost_work(allocation: Allocation, now: float) -> float:
    """Charge times running time, as if no checkpoint was saved. A sharer counts for its part."""
    if allocation.sharers:
        return sum([lost_work(sharer, now) for sharer in allocation.sharers])
    charge = allocation.size.weight / WHOLE_GPU if allocation.gpu else allocation.size.charge
    return (charge or _UNCHARGED_WEIGHT) * (now - allocation.started_at + RESTART_COST_SECONDS)


class PreemptionPlan:
    def __init__(
        self,
        pool: PoolState,
        now: float,
        request: SchedulingRequest,
        size: Size,
        rights: PreemptionRights,
        joined: SharedGpu | None = None,
    ) -> None:
        """`joined` is the GPU that the preemptor joins, if it does. Its sharers are victims one by one."""
        self.pool = pool
        self.now = now
        self.request = request
        self.size = size
        self.rights = rights
        self.victims: dict[int, Allocation] = {}
        self.was_blocked_by_floor = False  # then another choice of victims might have done better
        self._freed: dict[str, Resources] = {}  # by node
        self._needs_spare_room = needs_spare_room(pool, request, size)
        self._joined = joined
        self._units: dict[SharedGpu, list[Allocation]] = {}
        self._floors_by_project: dict[int, _Floors | None] = {}
        # For every branch, a stack with an item for each victim: the charge lost so far, and that of the last to stop.
        self._losses: dict[QuotaTreeNode, list[tuple[int, int]]] = {}

        project = pool.branches[request.project]
        # Victims are stopped from the smallest up, so a branch must be above its floor before its largest goes. A
        # preemptor that was often preempted, and does not fit its own guarantee, gets a stricter test: the branch must
        # be above its floor whichever victim goes last. Then no victim can preempt it back, which could go on for ever.
        self.must_hold_in_any_order = request.often_preempted and not project.has_guarantee_for(size.charge)
        self._last_to_stop: Callable[[int, int], int] = min if self.must_hold_in_any_order else max
        # By how much the preemptor would take a branch over its tightest bound, with the victims so far gone.
        self.excess: dict[QuotaTreeNode, int] = {}
        if size.is_charged:
            for branch, bound in (*project.limits, *rights.load_caps):
                self.excess[branch] = max(self.excess.get(branch, -bound), branch.load + size.charge - bound)

    def is_within_bounds(self) -> bool:
        return all(excess <= 0 for excess in self.excess.values())

    def is_within_growth(self) -> bool:
        own_victims = [victim for victim in self.victims.values() if victim.request.project == self.request.project]
        return self.size.charge - sum([victim.size.charge for victim in own_victims]) <= self.rights.max_growth

    def units(self, allocations: Iterable[Allocation]) -> Iterable[Allocation]:
        """The allocations as the plan takes them: for each shared GPU among them, one that stands for its sharers."""
        if not self.pool.shared_gpus:
            return allocations
        units = {}
        for allocation in allocations:
            gpu = allocation.gpu
            if gpu and gpu not in self._units:
                self._units[gpu] = self._units_of(gpu)
            for unit in self._units[gpu] if gpu else (allocation,):
                units[unit.request.id] = unit
        return units.values()

    def room_on(self, node: NodeState) -> Resources:
        freed = self._freed.get(node.name)
        room = node.free_later + freed if freed else node.free_later
        return room.at_most(spare_room(self.pool, node)) if self._needs_spare_room else room

    def unprotected_allocations(self) -> list[Allocation]:
        running = self.pool.running
        return [running[key] for key in self.rights.unprotected if key in running]

    def cost(self, allocation: Allocation) -> float:
        """The work that is lost. Work within its share costs more than any other."""
        cost = lost_work(allocation, self.now)
        for branch, _ in self._floors(allocation) or ():
            if branch.load <= branch.share:
                return cost + _WITHIN_SHARE_PENALTY
        return cost

    def is_within_share(self, allocation: Allocation) -> bool:
        return self.cost(allocation) >= _WITHIN_SHARE_PENALTY

    def rank_candidates(self, allocations: Iterable[Allocation]) -> _RankedCandidates:
        """Those of the allocations that could become victims. Of two that cost the same, the newer comes first."""
        ranked = [
            (self.cost(allocation), -allocation.request.id, allocation)
            for allocation in self.units(allocations)
            if allocation.request.id not in self.victims and self._floors(allocation) is not None
        ]
        ranked.sort()
        return [(cost, allocation) for cost, _, allocation in ranked]

    def try_add_victim(self, allocation: Allocation) -> bool:
        """Adds the victim, unless one of its branches would be down to its floor before the last victim stops."""
        charge = allocation.size.charge
        floors = self._floors(allocation) or ()
        new_losses = []
        for branch, floor in floors:
            losses = self._losses.get(branch)
            total, last_charge = losses[-1] if losses else (0, charge)
            total += charge
            last_charge = self._last_to_stop(last_charge, charge)
            if branch.load - (total - last_charge) <= floor:
                self.was_blocked_by_floor = True
                return False
            new_losses.append((total, last_charge))
        for (branch, _), loss in zip(floors, new_losses, strict=True):
            self._losses.setdefault(branch, []).append(loss)
        self.count_victim(allocation, 1)
        return True

    def undo_last_victim(self, allocation: Allocation) -> None:
        for branch, _ in self._floors(allocation) or ():
            self._losses[branch].pop()
        self.count_victim(allocation, -1)

    def count_victim(self, allocation: Allocation, sign: int) -> None:
        """Adds the room and quota that a victim frees, or with a `sign` of -1 takes them back. No floor is checked."""
        if sign > 0:
            self.victims[allocation.request.id] = allocation
        else:
            del self.victims[allocation.request.id]
        self._count_freed(allocation, sign)
        if self.excess and allocation.request.project in self.pool.branches:
            for branch in self.pool.branches[allocation.request.project].chain:
                if branch in self.excess:
                    self.excess[branch] -= allocation.size.charge * sign

    def cheapest_victims_on(self, node: NodeState, needed: Resources) -> VictimSet | None:
        """The further victims that make `needed` fit on the node for the least loss."""
        room = self.room_on(node)
        if needed.fits_in(room):
            return VictimSet(0, [])
        ranked = self.rank_candidates(node.allocations.values())
        freed = [allocation.size.on_node(allocation.nodes, node.name) for _, allocation in ranked]
        freed_by_last = [NOTHING]  # item N is what the last N candidates free together
        for resources in reversed(freed):
            freed_by_last.append(freed_by_last[-1] + resources)
        if not needed.fits_in(room + freed_by_last[-1]):
            return None
        return self.cheapest_subset(
            ranked,
            kinds=[(one.request.project, one.size, frees) for (_, one), frees in zip(ranked, freed, strict=True)],
            is_enough=lambda: needed.fits_in(self.room_on(node)),
            could_be_enough=lambda index: needed.fits_in(self.room_on(node) + freed_by_last[len(freed) - index]),
        )

    def cheapest_subset(
        self,
        ranked: _RankedCandidates,
        kinds: list[Hashable],
        is_enough: Callable[[], bool],
        could_be_enough: Callable[[int], bool],
    ) -> VictimSet | None:
        """A branch-and-bound search for the cheapest candidates that are enough. It leaves the plan as it was.

        Candidates of one kind are interchangeable, so the cheaper is always taken first. `could_be_enough(index)` says
        whether taking all candidates from that index on would do.
        """
        best_cost = inf
        best_victims: list[Allocation] = []
        steps_left = _MAX_SEARCH_STEPS

        def extend(start: int, cost_so_far: float, chosen: list[Allocation]) -> None:
            nonlocal best_cost, best_victims, steps_left
            tried_kinds = set()
            for index in range(start, len(ranked)):
                cost, allocation = ranked[index]
                if cost_so_far + cost >= best_cost or steps_left <= 0 or not could_be_enough(index):
                    return
                kind = kinds[index], allocation.request.id in self.rights.unprotected
                if kind in tried_kinds:
                    continue
                tried_kinds.add(kind)
                steps_left -= 1
                if self.try_add_victim(allocation):
                    if is_enough():
                        best_cost = cost_so_far + cost
                        best_victims = [*chosen, allocation]
                    else:
                        extend(index + 1, cost_so_far + cost, [*chosen, allocation])
                    self.undo_last_victim(allocation)

        extend(0, 0, [])
        return VictimSet(best_cost, best_victims) if best_victims else None

    def _units_of(self, gpu: SharedGpu) -> list[Allocation]:
        stoppable = [sharer for sharer in gpu.sharers.values() if self._floors(sharer) is not None]
        if gpu is self._joined:
            return [as_one_allocation([sharer], frees_gpu=False) for sharer in stoppable]
        return [self._as_unit(stoppable)] if stoppable else []

    def _as_unit(self, sharers: list[Allocation]) -> Allocation:
        """The first decides on the floors of all, so it must be a protected one if there is any."""
        unprotected = self.rights.unprotected
        return as_one_allocation(sorted(sharers, key=lambda one: (one.request.id in unprotected, one.request.id)))

    def _count_freed(self, allocation: Allocation, sign: int) -> None:
        for name, taken in allocation.size.members(allocation.nodes):
            self._freed[name] = self._freed.get(name, NOTHING) + taken * sign

    def _floors(self, allocation: Allocation) -> _Floors | None:
        """The loads that the allocation's branches must be above when it is stopped. None if it cannot be a victim."""
        request = allocation.request
        if allocation.stopping or not request.preemptible:
            return None
        if self.now - allocation.started_at < self.pool.rules.min_runtime:
            return None
        if request.id in self.rights.unprotected or (self.rights.takes_uncharged and not allocation.size.is_charged):
            return ()
        if request.project not in self._floors_by_project:
            self._floors_by_project[request.project] = self._project_floors(request.project)
        return self._floors_by_project[request.project]

    def _project_floors(self, project_key: int) -> _Floors | None:
        """A floor holds at every level from the project up to where its path parts from the preemptor's."""
        if project_key == self.request.project or not self.rights.reaches:
            return None
        project = self.pool.branches.get(project_key)
        if not project:
            return ()  # its quota was taken away, so all that it runs is borrowed
        for depth, top in enumerate(project.chain, start=1):
            for reach in self.rights.reaches:
                if reach.department is (top.parent or self.pool.root):
                    floors = tuple([(branch, reach.floor(branch)) for branch in project.chain[:depth]])
                    return floors if all(branch.load > floor for branch, floor in floors) else None
        return None
