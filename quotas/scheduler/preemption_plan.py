"""A move that is being planned: the victims so far, and what stopping them would free. The pool is not touched."""

from collections.abc import Callable, Iterable
from math import inf

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_rights import Rights
from quotas.scheduler.resources import NOTHING, Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest

RESTART = 300  # seconds that any stop is taken to cost, on top of the time that the attempt has run
_WITHIN_SHARE = 1e15  # added to the cost of a borrower that is not above its share, so that those who are go first
_SEARCH_STEPS = 2000

Floors = tuple[tuple[QuotaTreeNode, int], ...]


class PreemptionPlan:
    def __init__(self, pool: PoolState, now: float, request: SchedulingRequest, size: Size, rights: Rights) -> None:
        self.pool, self.now, self.request, self.size, self.rights = pool, now, request, size, rights
        self.victims: dict[int, Allocation] = {}
        self.was_held_back = False  # by a floor, so that other victims might have done better
        self._freed: dict[str, Resources] = {}
        self._floors: dict[int, Floors | None] = {}
        self._lost: dict[QuotaTreeNode, list[tuple[int, int]]] = {}  # the total and the last to go, after each victim

        guaranteed = pool.branches[request.project].has_guarantee_for(size.charge)
        self.in_any_order = request.often_preempted and not guaranteed
        self._goes_last: Callable[[int, int], int] = min if self.in_any_order else max
        bounds = (*pool.branches[request.project].limited, *rights.caps) if size.charge else ()
        self.excess: dict[QuotaTreeNode, int] = {}
        for branch, bound in bounds:
            self.excess[branch] = max(self.excess.get(branch, -bound), branch.load + size.charge - bound)

    def floors(self, holding: Allocation) -> Floors | None:
        """The loads that its branches must be above when it is stopped. None if it is out of reach."""
        request = holding.request
        if holding.stopping or not request.preemptible or self.now - holding.started_at < self.pool.rules.min_runtime:
            return None
        if request.id in self.rights.own:
            return ()
        if request.project not in self._floors:
            self._floors[request.project] = self._floors_of(request.project)
        return self._floors[request.project]

    def _floors_of(self, key: int) -> Floors | None:
        if key == self.request.project or not self.rights.reaches:
            return None
        if not (project := self.pool.branches.get(key)):
            return ()  # its quota was taken away, so all that it runs is borrowed
        for level, branch in enumerate(project.chain, start=1):
            for reach in self.rights.reaches:
                if reach.department is (branch.parent or self.pool.root):
                    floors = tuple([(each, reach.floor(each)) for each in project.chain[:level]])
                    return floors if all(each.load > floor for each, floor in floors) else None
        return None

    def cost(self, holding: Allocation) -> float:
        cost = (holding.size.charge or 0.1) * (self.now - holding.started_at + RESTART)
        for branch, _ in self.floors(holding) or ():
            if branch.load <= branch.share:
                return cost + _WITHIN_SHARE
        return cost

    def candidates(self, holdings: Iterable[Allocation]) -> list[tuple[float, Allocation]]:
        """Those that are within reach, with their costs, the cheapest first."""
        found = [
            (self.cost(each), -each.request.id, each)
            for each in holdings
            if each.request.id not in self.victims and self.floors(each) is not None
        ]
        found.sort()
        return [(cost, each) for cost, _, each in found]

    def try_to_add(self, holding: Allocation) -> bool:
        """Victims are stopped from the smallest up, so a branch must be above its floor before its largest goes.

        A claimant that was often preempted, and has no guarantee to stand on, must get by in any order. So none of its
        victims can claim its way back, and the two cannot swap for ever.
        """
        charge, floors, after = holding.size.charge, self.floors(holding) or (), []
        for branch, floor in floors:
            total, last = lost[-1] if (lost := self._lost.get(branch)) else (0, charge)
            total, last = total + charge, self._goes_last(last, charge)
            if branch.load - (total - last) <= floor:
                self.was_held_back = True
                return False
            after.append((total, last))
        for (branch, _), totals in zip(floors, after, strict=True):
            self._lost.setdefault(branch, []).append(totals)
        self.count(holding, 1)
        return True

    def undo(self, holding: Allocation) -> None:
        """Only for the victim that was added last."""
        for branch, _ in self.floors(holding) or ():
            self._lost[branch].pop()
        self.count(holding, -1)

    def count(self, holding: Allocation, sign: int) -> None:
        if sign > 0:
            self.victims[holding.request.id] = holding
        else:
            del self.victims[holding.request.id]
        for name, taken in holding.size.members(holding.nodes):
            self._freed[name] = self._freed.get(name, NOTHING) + taken * sign
        if self.excess:
            for branch in self.relieved_by(holding):
                self.excess[branch] -= holding.size.charge * sign

    def relieved_by(self, holding: Allocation) -> list[QuotaTreeNode]:
        project = self.pool.branches.get(holding.request.project)
        return [branch for branch in project.chain if branch in self.excess] if project else []

    def room(self, node: NodeState) -> Resources:
        return node.later + freed if (freed := self._freed.get(node.name)) else node.later

    def cheapest_on(self, node: NodeState, needed: Resources) -> tuple[float, list[Allocation]] | None:
        """The further victims that make `needed` fit on the node for the least loss."""
        if needed.fits_in(has := self.room(node)):
            return 0, []
        candidates = self.candidates(node.allocations.values())
        frees = [each.size.on_node(each.nodes, node.name) for _, each in candidates]
        tails = [NOTHING]
        for freed in reversed(frees):
            tails.append(tails[-1] + freed)
        if not needed.fits_in(has + tails[-1]):
            return None
        return self.search(
            candidates,
            done=lambda: needed.fits_in(self.room(node)),
            hopeful=lambda index: needed.fits_in(self.room(node) + tails[len(frees) - index]),
            kinds=[
                (each.request.project, each.size, freed) for (_, each), freed in zip(candidates, frees, strict=True)
            ],
        )

    def search(
        self,
        candidates: list[tuple[float, Allocation]],
        done: Callable[[], bool],
        hopeful: Callable[[int], bool],
        kinds: list[object],
    ) -> tuple[float, list[Allocation]] | None:
        """The cheapest subset after which `done`. Of candidates of one kind, the cheaper is always taken first."""
        best: tuple[float, list[Allocation]] = inf, []
        steps = _SEARCH_STEPS

        def extend(start: int, spent: float, chosen: list[Allocation]) -> None:
            nonlocal best, steps
            tried = set()
            for index in range(start, len(candidates)):
                cost, holding = candidates[index]
                if spent + cost >= best[0] or steps <= 0 or not hopeful(index):
                    return
                if (kind := (kinds[index], holding.request.id in self.rights.own)) in tried:
                    continue
                tried.add(kind)
                steps -= 1
                if self.try_to_add(holding):
                    if done():
                        best = spent + cost, [*chosen, holding]
                    else:
                        extend(index + 1, spent + cost, [*chosen, holding])
                    self.undo(holding)

        extend(0, 0, [])
        return best if best[1] else None
