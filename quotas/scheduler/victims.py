"""Chooses the victims of a preemption, and the nodes that the preemptor gets.

The search clears the cheapest node for one worker after another, then preempts whatever else the preemptor's limits
demand. At the end it reprieves every victim that turns out not to be needed, as kube-scheduler does.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_candidates import CandidateIndex, CandidateNode
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.resources import Resources
from quotas.scheduler.shared_gpus import as_one_allocation
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation

# Where taking the cheapest victims first fails, every combination is tried among at most this many candidates.
_MAX_EXHAUSTIVE_CANDIDATES = 16


@dataclass(frozen=True, slots=True)
class PreemptionResult:
    nodes: tuple[str, ...]  # where the preemptor is nominated
    victims: list[Allocation]  # in the order in which they were checked against their floors, and are to be stopped
    backfill: frozenset[int] = frozenset()  # a victim among these is preempted because it was backfilling a hold
    destinations: dict[int, tuple[str, ...]] = field(default_factory=dict)  # of the victims that are moved
    gpu_index: int | None = None  # of the GPU that a part joins


class VictimSearch:
    """One search for victims, under the rights of its plan."""

    def __init__(self, plan: PreemptionPlan, candidates: CandidateIndex, closed_holds: frozenset[int]) -> None:
        self.plan = plan
        self.candidates = candidates
        self.closed_holds = closed_holds
        self.pool = plan.pool
        self.per_worker = plan.size.per_worker
        self.workers = plan.size.workers
        self.slots: dict[NodeState, int] = {}  # how many workers a node would take, once the victims so far have gone

    def run(self) -> PreemptionResult | None:
        plan = self.plan
        self._recount_slots(self.pool.nodes.with_room_for(self.per_worker, later=True))
        is_found = self._clear_nodes() and self._clear_quota()
        if not is_found and plan.was_blocked_by_floor:
            is_found = self._try_all_combinations()
        if not is_found:
            return None
        self._reprieve_victims()
        nodes = self._choose_worker_nodes()
        if plan.size.launcher:
            host = self._clear_for_launcher(plan.size.launcher, nodes)
            if not host:
                return None
            nodes += (host.name,)
        return PreemptionResult(nodes, in_stopping_order(plan)) if plan.is_within_growth() else None

    def _is_open(self, node: NodeState) -> bool:
        is_closed = node.hold is not None and node.hold.request.id in self.closed_holds
        return node.exists and not is_closed and node.admits(self.plan.request)

    def _recount_slots(self, nodes: Iterable[NodeState]) -> int:
        """Returns how many slots these nodes have gained."""
        gained = 0
        for node in nodes:
            if self._is_open(node):
                slots = self.per_worker.copies_in(self.plan.room_on(node))
                gained += slots - self.slots.get(node, 0)
                self.slots[node] = slots
        return gained

    def _has_enough_slots(self) -> bool:
        return sum(self.slots.values()) >= self.workers

    def _candidate_nodes(self) -> list[CandidateNode]:
        return self.candidates.cheapest_nodes(self.plan)

    def _clear_nodes(self) -> bool:
        """Makes room for one worker after another, always on the node where that costs least."""
        plan = self.plan
        missing = self.workers - sum(self.slots.values())
        if missing <= 0:
            return True
        heap = self._candidate_nodes()
        if self.workers > 1:
            heap = list(heap)  # a gang's victims change what other nodes cost, so it must not touch the shared heap
            if missing > sum(self.per_worker.copies_in(node.offered) for _, _, node in heap):
                return False
        closed_to_this_request = []
        while heap and missing > 0:
            candidate = heappop(heap)
            _, number, node = candidate
            if not self._is_open(node):
                closed_to_this_request.append(candidate)
                continue
            cheapest = plan.cheapest_victims_on(node, self.per_worker * (self.slots.get(node, 0) + 1))
            if not cheapest:
                continue
            if heap and cheapest.cost > heap[0][0]:
                # The heap held a lower bound for this node. At its real cost, another node may be cheaper.
                heappush(heap, (cheapest.cost, number, node))
                continue
            for victim in cheapest.victims:
                plan.try_add_victim(victim)
            freed_nodes = self.pool.nodes.hosting(cheapest.victims)
            missing -= self._recount_slots(freed_nodes)
            for freed in freed_nodes:
                heappush(heap, (0, freed.number, freed))
        for candidate in closed_to_this_request:
            heappush(heap, candidate)
        return missing <= 0

    def _clear_quota(self) -> bool:
        self._recount_slots(self.pool.nodes.hosting(clear_quota(self.plan)))
        return self.plan.is_within_bounds()

    def _try_all_combinations(self) -> bool:
        """Cheap victims can use up what a branch may lose, where dearer ones would have made room."""
        plan = self.plan
        if self.workers == 1 and not plan.excess:
            return False  # the search on each node has tried every combination already
        within_reach = {allocation.request.id: allocation for allocation in plan.unprotected_allocations()}
        for reach in plan.rights.reaches:
            within_reach |= {borrower.request.id: borrower for borrower in self.candidates.borrowers(reach)}
        if plan.rights.takes_uncharged:
            within_reach |= self.pool.uncharged_work
        if len(list(plan.units(within_reach.values()))) > _MAX_EXHAUSTIVE_CANDIDATES:
            return False
        for victim in reversed(list(plan.victims.values())):
            plan.undo_last_victim(victim)
        ranked = plan.rank_candidates(within_reach.values())
        nodes = self.pool.nodes.hosting(within_reach.values())

        def is_enough() -> bool:
            self._recount_slots(nodes)
            return self._has_enough_slots() and plan.is_within_bounds()

        kinds: list[Hashable] = [(one.request.project, one.size, one.nodes) for _, one in ranked]
        cheapest = plan.cheapest_subset(ranked, kinds, is_enough=is_enough, could_be_enough=lambda index: True)
        if cheapest:
            for victim in cheapest.victims:
                plan.try_add_victim(victim)
        return is_enough()

    def _reprieve_victims(self) -> None:
        """Drops every victim without which the preemptor still fits, the dearest first."""
        plan = self.plan
        for victim in sorted(plan.victims.values(), key=lambda victim: (-plan.cost(victim), victim.request.id)):
            nodes = self.pool.nodes.hosting([victim])
            plan.count_victim(victim, -1)
            self._recount_slots(nodes)
            if not (self._has_enough_slots() and plan.is_within_bounds()):
                plan.count_victim(victim, 1)
                self._recount_slots(nodes)
        if self.workers > 1 and not plan.size.launcher:  # A worker may go to another node, to spare some sharers.
            for victim in list(plan.victims.values()):
                reprieve_sharers(plan, victim, self._has_enough_slots_with)
                self._recount_slots(self.pool.nodes.hosting([victim]) if victim.sharers else ())

    def _has_enough_slots_with(self, changed: NodeState) -> bool:
        self._recount_slots([changed])
        return self._has_enough_slots()

    def _choose_worker_nodes(self) -> tuple[str, ...]:
        """Nodes without a hold come first, and of those the fullest."""
        names: list[str] = []
        for node in sorted(self.slots, key=lambda node: (bool(node.hold), self.plan.room_on(node), node.number)):
            names += [node.name] * min(self.slots[node], self.workers - len(names))
        return tuple(names)

    def _clear_for_launcher(self, launcher: Resources, worker_nodes: tuple[str, ...]) -> NodeState | None:
        """Makes room for the launcher where that costs least, and returns the node. A worker's node wins a tie."""
        plan = self.plan
        options = {}
        for node in filter(self._is_open, self.pool.nodes.values()):
            cheapest = plan.cheapest_victims_on(node, plan.size.on_node(worker_nodes, node.name) + launcher)
            if cheapest:
                options[node] = cheapest
        if not options:
            return None
        host = min(options, key=lambda node: (options[node].cost, node.name not in worker_nodes, node.number))
        for victim in options[host].victims:
            plan.try_add_victim(victim)
        return host


def clear_quota(plan: PreemptionPlan) -> list[Allocation]:
    """Adds victims to get the preemptor within every bound on its quota, from its project up, and returns them."""
    added = []
    for branch in sorted(plan.excess, key=lambda branch: -len(branch.chain)):
        if plan.excess[branch] <= 0:
            continue
        for _, allocation in plan.rank_candidates(_preemptible_under(branch)):
            if plan.excess[branch] > 0 and allocation.size.charge and plan.try_add_victim(allocation):
                added.append(allocation)
        if plan.excess[branch] > 0:
            break
    return added


def reprieve_sharers(plan: PreemptionPlan, together: Allocation, has_room: Callable[[NodeState], bool]) -> None:
    """Spares as many of the sharers that a victim stands for as `has_room` allows, the dearest first."""
    node = plan.pool.nodes.get(together.nodes[0])
    for spared in sorted(together.sharers, key=lambda sharer: (-plan.cost(sharer), sharer.request.id)):
        rest = [sharer for sharer in together.sharers if sharer is not spared]
        if not rest:
            return
        fewer = as_one_allocation(rest)
        plan.count_victim(together, -1)
        plan.count_victim(fewer, 1)
        if (not node or has_room(node)) and plan.is_within_bounds() and plan.is_within_growth():
            together = fewer
        else:
            plan.count_victim(fewer, -1)
            plan.count_victim(together, 1)


def in_stopping_order(plan: PreemptionPlan) -> list[Allocation]:
    """The order in which the floors allow the plan's victims to be stopped."""
    unprotected = plan.rights.unprotected
    return sorted(plan.victims.values(), key=lambda victim: (victim.request.id in unprotected, victim.size.charge))


def _preemptible_under(branch: QuotaTreeNode) -> list[Allocation]:
    allocations = list(branch.preemptible.values())
    for child in branch.children:
        allocations += _preemptible_under(child)
    return allocations
