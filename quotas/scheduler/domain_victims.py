"""The search for a gang's victims in a pool with a topology."""

from collections.abc import Mapping
from heapq import heapify

from quotas.scheduler.domain_search import FoundPlan, Outlook, Region, node_outlooks, search_by_domain
from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_candidates import CandidateIndex, CandidateNode
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.victims import PreemptionResult, VictimSearch

_MAX_DOMAINS = 64


def find_victims_by_domain(
    empty: PreemptionPlan, candidates: CandidateIndex, closed_holds: frozenset[int]
) -> PreemptionResult | None:
    costs = {node: cost for cost, _, node in sorted(candidates.cheapest_nodes(empty), key=lambda entry: -entry[0])}

    def new_search(region: Region | None) -> _RegionVictimSearch:
        plan = PreemptionPlan(empty.pool, empty.now, empty.request, empty.size, empty.rights)
        return _RegionVictimSearch(plan, candidates, closed_holds, costs, region)

    def search(region: Region | None) -> FoundPlan | None:
        result = new_search(region).run()
        return FoundPlan.of(result, empty) if result else None

    return search_by_domain(empty, search, new_search(None).outlooks, _MAX_DOMAINS)


class _RegionVictimSearch(VictimSearch):
    """Clears room inside a region. A victim is still reprieved if the gang can do without it anywhere in the pool."""

    def __init__(
        self,
        plan: PreemptionPlan,
        candidates: CandidateIndex,
        closed_holds: frozenset[int],
        costs: Mapping[NodeState, float],
        region: Region | None,
    ) -> None:
        super().__init__(plan, candidates, closed_holds)
        self.costs = costs
        self.region = region
        self.topology = plan.pool.topology
        self.within = plan.request.wanted.within

    def outlooks(self) -> dict[NodeState, Outlook]:
        nodes = [*self.pool.nodes.with_room_for(self.per_worker, later=True), *self.costs]
        return node_outlooks(self.plan, self.per_worker, filter(self._is_open, nodes), self.costs)

    def _is_open(self, node: NodeState) -> bool:
        return (self.region is None or node in self.region) and super()._is_open(node)

    def _candidate_nodes(self) -> list[CandidateNode]:
        nodes = self.costs.keys() if self.region is None else self.region.intersection(self.costs)
        heap = [(self.costs[node], node.number, node) for node in nodes]
        heapify(heap)
        return heap

    def _has_enough_slots(self) -> bool:
        return bool(self._fitting_slots()) if self.within else super()._has_enough_slots()

    def _fitting_slots(self) -> dict[NodeState, int]:
        """The slots in the domains that hold the whole gang."""
        fitting: dict[NodeState, int] = {}
        for slots in self.topology.by_domain(self.within, self.slots).values():
            if sum(slots.values()) >= self.workers:
                fitting |= slots
        return fitting

    def _reprieve_victims(self) -> None:
        # A launcher is placed last, so its gang must stay in the domain that is being searched.
        if self.region is not None and not (self.within and self.plan.size.launcher):
            self.region = None
            self._recount_slots(self.pool.nodes.with_room_for(self.per_worker, later=True))
            self._recount_slots(self.pool.nodes.hosting(self.plan.victims.values()))
            if self.within:
                self.slots = self._fitting_slots()
                self.region = frozenset(self.slots)
        super()._reprieve_victims()

    def _choose_worker_nodes(self) -> tuple[str, ...]:
        unheld: dict[NodeState, int] = {}
        held: dict[NodeState, int] = {}
        for node in sorted(self.slots, key=lambda node: (self.plan.room_on(node), node.number)):
            is_held_for_another = node.hold and node.hold.request.id != self.plan.request.id
            (held if is_held_for_another else unheld)[node] = self.slots[node]
        nodes = choose_nodes(self.topology, unheld, self.workers, self.within, last_resort=held)
        assert nodes
        return tuple(node.name for node in nodes)
