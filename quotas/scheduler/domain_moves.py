"""The search for moves in a pool with a topology, where both the preemptor and moved gangs are kept together."""

from collections.abc import Iterator
from itertools import islice, product

from quotas.scheduler.domain_search import (
    FoundPlan,
    Outlook,
    Region,
    node_outlooks,
    promising_domains,
    search_by_domain,
)
from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.move_candidates import MoveIndex
from quotas.scheduler.move_plan import Member, members_of
from quotas.scheduler.moves import MoveSearch, OffLimits
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_rights import PreemptionRights
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.victims import PreemptionResult
from quotas.scheduler.work import SchedulingRequest

_MAX_DOMAINS = 8  # tried for the preemptor, and for each moved gang
_MAX_REPACKINGS = 64  # each with another choice of domains for the gangs that have `within`


def find_moves_by_domain(
    index: MoveIndex, request: SchedulingRequest, size: Size, rights: PreemptionRights, holds: OffLimits
) -> PreemptionResult | None:
    unconfined = _RegionMoveSearch(index, request, size, rights, holds, region=None)
    if not index.pool.topology.applies_to(size):
        return unconfined.run()

    def search(region: Region | None) -> FoundPlan | None:
        result = _RegionMoveSearch(index, request, size, rights, holds, region).run()
        return FoundPlan.of(result, unconfined.plan) if result else None

    return search_by_domain(unconfined.plan, search, lambda: unconfined.outlooks(request, size, None), _MAX_DOMAINS)


class _RegionMoveSearch(MoveSearch):
    """The preemptor gets its room inside `region`, and every moved gang with `within` inside one domain."""

    def __init__(
        self,
        index: MoveIndex,
        request: SchedulingRequest,
        size: Size,
        rights: PreemptionRights,
        holds: OffLimits,
        region: Region | None,
    ) -> None:
        self.topology = index.pool.topology
        self.region = region
        self._free_places: dict[Member, NodeState] = {}  # chosen together, for the gang that is being placed
        super().__init__(index, request, size, rights, holds)

    def outlooks(self, request: SchedulingRequest, size: Size, below: Resources | None) -> dict[NodeState, Outlook]:
        ranking = self.index.ranking(size.per_worker, below, self.stuck_shapes)
        costs = {node: float(place) for place, node in enumerate(ranking)}
        nodes = [*self._nodes_with_room(size), *costs]
        return node_outlooks(self.plan, size.per_worker, [one for one in nodes if self._is_open(one, request)], costs)

    def _begin_attempt(self) -> None:
        super()._begin_attempt()
        self.regions: dict[int, Region] = {self.request.id: self.region} if self.region else {}  # by request id

    def _is_open(self, node: NodeState, request: SchedulingRequest) -> bool:
        region = self.regions.get(request.id)
        return (region is None or node in region) and super()._is_open(node, request)

    def _place(self, request: SchedulingRequest, size: Size, below: Resources | None) -> bool:
        if not self.topology.applies_to(size):
            return super()._place(request, size, below)
        if request is self.request or not request.wanted.within:
            return self._place_gang(request, size, below)
        for region in self._regions_for_moved_gang(request, size, below):
            self.regions[request.id] = region
            is_placed = self._place_gang(request, size, below)
            if is_placed:
                return True
            del self.regions[request.id]
        return False

    def _regions_for_moved_gang(
        self, request: SchedulingRequest, size: Size, below: Resources | None
    ) -> Iterator[Region]:
        depth = self.topology.depth_of(request.wanted.within)
        domains = promising_domains(self.topology, depth, self.outlooks(request, size, below), size.workers)
        return (frozenset(domain.nodes) for domain in domains[:_MAX_DOMAINS])

    def _place_gang(self, request: SchedulingRequest, size: Size, below: Resources | None) -> bool:
        """Leaves the plan as it was if the gang finds no place."""
        plan = self.plan
        counts = len(plan.places), len(plan.victims), len(plan.moved), len(self.unplaced)
        self._free_places = dict(zip(members_of(request, size), self._choose_free_nodes(request, size), strict=False))
        if super()._place(request, size, below):
            return True
        places, victims, moved, unplaced = counts
        for member in list(plan.places)[places:]:
            plan.unplace(member)
        for victim in reversed(list(plan.victims.values())[victims:]):
            plan.undo_last_victim(victim)
        for work in list(plan.moved.values())[moved:]:
            plan.count_moved(work, -1)
        del self.unplaced[unplaced:]
        return False

    def _choose_free_nodes(self, request: SchedulingRequest, size: Size) -> list[NodeState]:
        """Empty unless all the workers fit in free room."""
        rooms = {node: self.plan.room_on(node) for node in self._nodes_with_room(size) if self._is_open(node, request)}
        unheld: dict[NodeState, int] = {}
        held: dict[NodeState, int] = {}
        for node in sorted(rooms, key=lambda node: (rooms[node], node.number)):
            (held if node.hold else unheld)[node] = size.per_worker.copies_in(rooms[node])
        return choose_nodes(self.topology, unheld, size.workers, last_resort=held) or []

    def _nodes_with_room(self, size: Size) -> list[NodeState]:
        return [*self.pool.nodes.with_room_for(size.per_worker, later=True), *self.plan.freed_nodes()]

    def _free_node_for(self, member: Member) -> NodeState | None:
        return self._free_places.pop(member, None) or super()._free_node_for(member)

    def _reprieve_victims(self, *, repacks: bool) -> None:
        """No victim is kept only so that the preemptor stays in its region."""
        self.region = None
        if not self.topology.rule_for(self.request, self.size):
            self.regions.pop(self.request.id, None)
        super()._reprieve_victims(repacks=repacks)

    def _pack(self, members: list[Member]) -> bool:
        """Packing places whole gangs, so each may take another domain than it had."""
        choices = {}
        for request in dict.fromkeys(member.request for member in members if member.rank):
            if request.wanted.within and not (request is self.request and self.region):
                choices[request.id] = self._regions_with_room(request)
        regions_before = self.regions
        for regions in islice(product(*choices.values()), _MAX_REPACKINGS):
            self.regions = regions_before | dict(zip(choices, regions, strict=True))
            if super()._pack(members):
                return True
        self.regions = regions_before
        return False

    def _regions_with_room(self, request: SchedulingRequest) -> list[Region]:
        """The domain in which the gang runs comes first."""
        work = self.plan.moved.get(request.id)
        size = work.size if work else self.size
        outlooks = node_outlooks(self.plan, size.per_worker, self.pool.nodes.values(), costs={})
        domains = promising_domains(
            self.topology, self.topology.depth_of(request.wanted.within), outlooks, size.workers
        )
        domains.sort(key=lambda domain: not any(request.id in node.allocations for node in domain.nodes))
        return [frozenset(domain.nodes) for domain in domains]
