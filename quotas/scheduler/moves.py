"""Makes room for guaranteed work by moving other work, where stopping borrowers is not enough.

An attempt places the preemptor's workers where least has to be moved. Then it places the moved work, the largest
first: in free room, or in place of borrowers, or in place of smaller work that moves on in turn. Work that finds no
place stays where it is in the next attempt. Where all attempts fail, a small pool is packed afresh. At the end, every
victim that turns out not to be needed is reprieved.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from quotas.scheduler.move_candidates import MoveIndex, MoveShape, shape_of
from quotas.scheduler.move_plan import Clearing, Member, MovePlan, may_be_moved, members_of
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.packing import PackingItem, pack
from quotas.scheduler.preemption_rights import PreemptionRights
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.victims import PreemptionResult, clear_quota, in_stopping_order
from quotas.scheduler.work import Allocation, SchedulingRequest

_MAX_ATTEMPTS = 16
_FAILURES_OF_A_SHAPE = 3  # after which all work of that shape stays where it is
_NODES_COMPARED = 4  # for each member, of those that would do
# For each member, in a pool that shares GPUs. CPU and memory run out first there, which the ranking does not see.
_NODES_TRIED_WITH_SHARING = 48
# A pool is packed afresh only up to this size.
_MAX_NODES_REPACKED = 8
_MAX_MEMBERS_REPACKED = 32


class OffLimits(NamedTuple):
    """The holds whose nodes a plan may not use, by their holders' ids."""

    to_preemptor: frozenset[int] = frozenset()
    to_moved_work: frozenset[int] = frozenset()

    def including(self, holds: frozenset[int]) -> "OffLimits":
        return OffLimits(self.to_preemptor | holds, self.to_moved_work | holds)


class MoveSearch:
    """One search for a request that fits its project's guarantee."""

    def __init__(
        self, index: MoveIndex, request: SchedulingRequest, size: Size, rights: PreemptionRights, holds: OffLimits
    ) -> None:
        self.index = index
        self.pool = index.pool
        self.request = request
        self.size = size
        self.rights = rights
        self.holds = holds
        self.stuck_ids: set[int] = set()
        self.stuck_shapes: frozenset[MoveShape] = frozenset()
        self._begin_attempt()

    def run(self) -> PreemptionResult | None:
        if not (self._move_step_by_step() or self._repack()):
            return None
        self._reprieve_victims(repacks=False)
        if len(self.pool.nodes) <= _MAX_NODES_REPACKED:
            self._reprieve_victims(repacks=True)
        return self._result()

    def _move_step_by_step(self) -> bool:
        failures = Counter[MoveShape]()
        for _ in range(_MAX_ATTEMPTS):
            if not self._place(self.request, self.size, below=None):
                return False
            clear_quota(self.plan)
            if not self.plan.is_within_bounds():
                return False
            stuck = self._place_moved_work()
            if not stuck:
                return True
            shape = shape_of(stuck)
            failures[shape] += 1
            self.stuck_ids.add(stuck.request.id)
            if failures[shape] >= _FAILURES_OF_A_SHAPE:
                self.stuck_shapes |= {shape}
            self._begin_attempt()
        return False

    def _repack(self) -> bool:
        """Stops all that it may, and tries every placement of all that may move. That also finds swaps."""
        if len(self.pool.nodes) > _MAX_NODES_REPACKED:
            return False
        self._begin_attempt()
        stoppable = [work for _, work in self.plan.rank_candidates(self.pool.running.values())]
        # A floor may let only some of them go: then either the largest, or those that could not move instead.
        largest_first = sorted(stoppable, key=lambda work: -work.size.charge)
        immovable_first = sorted(largest_first, key=lambda work: may_be_moved(self.pool, work, self.plan.now))
        if self._repack_without(immovable_first):
            return True
        return self.plan.was_blocked_by_floor and self._repack_without(largest_first)

    def _repack_without(self, stoppable: list[Allocation]) -> bool:
        pool = self.pool
        self._begin_attempt()
        plan = self.plan
        for work in stoppable:
            plan.try_add_victim(work)
        members = members_of(self.request, self.size)
        for work in sorted(plan.units(pool.running.values()), key=lambda work: work.request.id):
            if work.stopping or work.request.id in plan.victims or not may_be_moved(pool, work, plan.now):
                continue
            hosts = pool.nodes.hosting([work])
            could_stay = len(hosts) == len(set(work.nodes)) and all(self._is_open(node, work.request) for node in hosts)
            within = pool.topology.rule_for(work.request, work.size)
            could_stay = could_stay and pool.topology.lie_within(within, work.nodes)
            if could_stay:  # other work would have to move, whether or not it is in the way
                plan.count_moved(work, 1)
                members += members_of(work.request, work.size)
        return plan.is_within_bounds() and self._pack(members)

    def _pack(self, members: list[Member]) -> bool:
        """Places the members in free room, if there is any way to."""
        if len(members) > _MAX_MEMBERS_REPACKED:
            return False
        members = sorted(members, key=lambda member: (member.needs, -member.request.id, -member.rank), reverse=True)
        rooms = {node: self.plan.room_on(node) for node in self.pool.nodes.values() if node.usable and node.exists}
        nodes = pack([PackingItem(member.needs, self._nodes_for(member, rooms)) for member in members], rooms)
        for member, node in zip(members, nodes or (), strict=False):
            self.plan.place(member, node)
        return bool(nodes)

    def _nodes_for(self, member: Member, nodes: Iterable[NodeState]) -> list[NodeState]:
        """Those that are open to the member. The one on which it runs comes first, and then the emptiest."""
        work = self.plan.moved.get(member.request.id)
        home = work.nodes[member.rank] if work else None
        open_nodes = [node for node in nodes if self._is_open(node, member.request)]
        return sorted(open_nodes, key=lambda node: (node.name != home, -node.free_later.gpus))

    def _begin_attempt(self) -> None:
        self.plan = MovePlan(self.pool, self.index.now, self.request, self.size, self.rights)
        self.unplaced: list[Allocation] = []

    def _result(self) -> PreemptionResult:
        plan = self.plan
        destinations = {key: plan.nodes_of(work.request, work.size) for key, work in plan.moved.items()}
        victims = [*in_stopping_order(plan), *plan.moved.values()]
        return PreemptionResult(plan.nodes_of(self.request, self.size), victims, destinations=destinations)

    def _place_moved_work(self) -> Allocation | None:
        """Returns the first that finds no place."""
        while self.unplaced:
            self.unplaced.sort(key=lambda work: (work.size.per_worker, len(work.request.avoid), -work.request.id))
            work = self.unplaced.pop()
            if not self._place(work.request, work.size, below=work.size.per_worker):
                return work
        return None

    def _place(self, request: SchedulingRequest, size: Size, below: Resources | None) -> bool:
        """Places every member of a gang. With `below`, only work with smaller workers than that moves for it."""
        exhausted: set[tuple[NodeState, Resources]] = set()
        for member in members_of(request, size):
            node = self._free_node_for(member) or self._clear_node_for(member, below, exhausted)
            if not node:
                return False
            self.plan.place(member, node)
        return True

    def _is_open(self, node: NodeState, request: SchedulingRequest) -> bool:
        closed = self.holds.to_preemptor if request is self.request else self.holds.to_moved_work
        return node.exists and not (node.hold and node.hold.request.id in closed) and node.admits(request)

    def _free_node_for(self, member: Member) -> NodeState | None:
        """The fullest node that has room, and one without a hold if possible."""
        plan = self.plan

        def fitting(nodes: Iterable[NodeState]) -> Iterable[NodeState]:
            with_room = (node for node in nodes if member.needs.fits_in(plan.room_on(node)))
            return (node for node in with_room if self._is_open(node, member.request))

        fullest = fitting(self.pool.nodes.with_room_for(member.needs, later=True))
        nodes = [*islice(fullest, _NODES_COMPARED), *fitting(plan.freed_nodes())]
        return min(nodes, key=lambda node: (bool(node.hold), plan.room_on(node), node.number), default=None)

    def _clear_node_for(
        self, member: Member, below: Resources | None, exhausted: set[tuple[NodeState, Resources]]
    ) -> NodeState | None:
        """Clears the cheapest of the first few nodes that can be. `exhausted` remembers those that cannot."""
        options: dict[NodeState, Clearing] = {}
        last_try = self.index.nodes_tried + _NODES_TRIED_WITH_SHARING if self.pool.rules.gpu_sharing else None
        for node in self.index.ranking(member.needs, below, self.stuck_shapes):
            if (node, member.needs) in exhausted or not self._is_open(node, member.request):
                continue
            if self.index.nodes_tried == last_try:
                break
            self.index.nodes_tried += 1
            movable = [work for work in self.plan.units(node.allocations.values()) if self._may_move(work, below)]
            clearing = self.plan.find_clearing(node, member.needs, movable)
            if not clearing:
                exhausted.add((node, member.needs))
                continue
            options[node] = clearing
            if len(options) == _NODES_COMPARED:
                break
        if not options:
            return None
        cheapest = min(options, key=lambda node: options[node].cost)
        self.plan.apply(options[cheapest])
        self.unplaced += options[cheapest].moves
        return cheapest

    def _may_move(self, work: Allocation, below: Resources | None) -> bool:
        key = work.request.id
        if work.stopping or key in self.stuck_ids or key in self.plan.moved or key in self.plan.victims:
            return False
        if (below and work.size.per_worker >= below) or shape_of(work) in self.stuck_shapes:
            return False
        return may_be_moved(self.pool, work, self.index.now)

    def _reprieve_victims(self, *, repacks: bool) -> None:
        """Moved work first, and the dearest first. Work that stays needs no place, which can spare yet more victims."""
        plan = self.plan
        has_spared = True
        while has_spared:
            has_spared = False
            for victims in plan.moved, plan.victims:
                for victim in sorted(victims.values(), key=lambda work: (-plan.cost(work), work.request.id)):
                    has_spared |= self._try_sparing(victim, repacks=repacks)

    def _try_sparing(self, victim: Allocation, *, repacks: bool) -> bool:
        """Leaves the victim where it is, if whatever the plan has put in its place finds free room.

        With `repacks`, everything else that the plan has placed may change nodes too.
        """
        plan = self.plan
        is_moved = victim.request.id in plan.moved
        count = plan.count_moved if is_moved else plan.count_victim
        own_members = members_of(victim.request, victim.size) if is_moved else []
        nodes = set(self.pool.nodes.values() if repacks else self.pool.nodes.hosting([victim]))
        in_its_place = [member for member, node in plan.places.items() if node in nodes and member not in own_members]
        old_places = {member: plan.places[member] for member in (*own_members, *in_its_place)}
        for member in old_places:
            plan.unplace(member)
        count(victim, -1)
        if plan.is_within_bounds():
            is_spared = self._pack(in_its_place) if repacks else self._place_in_free_room(in_its_place, old_places)
            if is_spared:
                return True
        count(victim, 1)
        for member, node in old_places.items():
            if member in plan.places:
                plan.unplace(member)
            plan.place(member, node)
        return False

    def _place_in_free_room(self, members: list[Member], old_places: dict[Member, NodeState]) -> bool:
        """A member keeps its old node if it still fits there."""
        plan = self.plan
        for member in sorted(members, key=lambda member: member.needs, reverse=True):
            old_node = old_places[member]
            node = old_node if member.needs.fits_in(plan.room_on(old_node)) else self._free_node_for(member)
            if not node:
                return False
            plan.place(member, node)
        return True
