"""Who may use what is held for a large request, until that holder can start. `hold_grants.py` makes the holds."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable
from enum import Enum, auto
from math import inf
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_rights import is_guaranteed
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.shared_gpus import Departures, SharedGpu, relief_from
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.turns import may_pass_teammate
from quotas.scheduler.work import Allocation, Hold, SchedulingRequest

# After this many times `hold_after`, a hold is firm: it covers the holder's part of its project's share too, and
# guaranteed work to which it yields looks for room elsewhere first.
FIRM_AFTER = 6


class HoldAccess(Enum):
    """The terms on which a request may use what is held for another."""

    FREE = auto()
    LAST_RESORT = auto()  # only if it cannot get room elsewhere, even by preemption
    BACKFILL = auto()  # until the holder can start, which then preempts it
    BARRED = auto()


class ClosedHolds(NamedTuple):
    """The holds that a request may not simply use, by their holders' ids."""

    barred: frozenset[int]
    last_resort: frozenset[int]


class _QuotaShortfall(NamedTuple):
    excess: int  # by how much the holder would pass a bound on its quota
    counts_against: Callable[[Allocation], bool]  # which work uses up that bound


class HoldRules:
    """Answers questions about a pool's holds at one moment, and caches the answers."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.now = now
        self._is_ready: dict[int, bool] = {}
        self._starts_at: dict[int, float] = {}
        self._closed_holds: dict[Hashable, ClosedHolds] = {}

    def clear_cache(self) -> None:
        """Call this whenever work has started or stopped, or the holds have changed."""
        self._is_ready.clear()
        self._starts_at.clear()
        self._closed_holds.clear()

    def access(self, hold: Hold, request: SchedulingRequest, size: Size) -> HoldAccess:
        holder = hold.request
        holders_project = self.pool.branches[holder.project]
        if holder.project == request.project:
            if holder.id == request.id or holder.priority < request.priority:
                return HoldAccess.FREE
            if may_pass_teammate(self.pool, request, hold):
                return HoldAccess.FREE
        elif self.yields_to_guarantee(hold, request, size):
            # A holder that would borrow yields to guaranteed work. Unless the hold turned firm, such work could replace
            # itself on the held nodes for ever.
            return HoldAccess.LAST_RESORT if self._is_firm(hold) else HoldAccess.FREE
        elif self._is_within_share(request, size) and self._load_with_holder(hold) > holders_project.share:
            return HoldAccess.FREE  # as backfill, it would be preempted only to take the room straight back
        if request.time_left < inf and request.time_left <= self.backfill_window(hold) < inf:
            return HoldAccess.FREE
        if request.preemptible and not self._only_backfill_is_in_the_way(hold):
            return HoldAccess.BACKFILL
        return HoldAccess.BARRED

    def access_to_gpu(self, hold: Hold, gpu: SharedGpu, request: SchedulingRequest, joining: Size) -> HoldAccess:
        """For a part that would join a GPU on a held node.

        A firm hold yields only while a sharer from before is left. Parts could otherwise keep the GPU shared for ever.
        """
        access = self.access(hold, request, joining)
        if access is HoldAccess.LAST_RESORT and all(one.started_at >= self._firm_at(hold) for one in gpu.staying):
            return HoldAccess.BARRED
        return access

    def own_backfill(self, holder_ids: Iterable[int]) -> frozenset[int]:
        """The work that backfills these holds and belongs to the holder's own project."""
        backfill: set[int] = set()
        for holder_id in holder_ids:
            hold = self.pool.holds[holder_id]
            backfill |= hold.backfilled & self.pool.branches[hold.request.project].preemptible.keys()
        return frozenset(backfill)

    def yields_to_guarantee(self, hold: Hold, request: SchedulingRequest, size: Size) -> bool:
        """Whether the holder would borrow, while the request is another project's guaranteed work."""
        holder = hold.request
        if holder.project == request.project or not is_guaranteed(self.pool, request, size):
            return False
        return self._load_with_holder(hold) > self.pool.branches[holder.project].guaranteed

    def closed_holds(self, request: SchedulingRequest, size: Size) -> ClosedHolds:
        key = (
            self.pool.branches[request.project].hold and request.id,  # next to its project's hold, a request is unique
            request.preemptible,
            request.time_left,
            is_guaranteed(self.pool, request, size),
            self._is_within_share(request, size),
        )
        if key not in self._closed_holds:
            accesses = [(holder, self.access(hold, request, size)) for holder, hold in self.pool.holds.items()]
            self._closed_holds[key] = ClosedHolds(
                barred=frozenset([holder for holder, access in accesses if access is HoldAccess.BARRED]),
                last_resort=frozenset([holder for holder, access in accesses if access is HoldAccess.LAST_RESORT]),
            )
        return self._closed_holds[key]

    def is_backfill(self, hold: Hold, request: SchedulingRequest, size: Size) -> bool:
        """Whether the holder may take back what the request uses of its hold."""
        return request.preemptible and self.access(hold, request, size) in (HoldAccess.BACKFILL, HoldAccess.BARRED)

    def backfill_window(self, hold: Hold) -> float:
        """The seconds until the holder can start, going by the time limits of the work in its way."""
        holder_id = hold.request.id
        if holder_id not in self._starts_at:
            self._starts_at[holder_id] = max(
                *(node_clears_at(node, needed, hold.backfilled) for node, needed in held_room(self.pool, hold)),
                *(self._quota_clears_at(hold, shortfall) for shortfall in self._quota_shortfalls(hold)),
                self.now,
            )
        return self._starts_at[holder_id] - self.now

    def holds_on_quota(self, request: SchedulingRequest, size: Size) -> list[Hold]:
        """The holds whose part of a limit, a guarantee or a share the request would take."""
        project = self.pool.branches[request.project]
        if not size.is_charged or (request.preemptible and not project.limits and not project.hold):
            return []
        return [hold for hold in self.pool.holds.values() if self._takes_held_quota(hold, request, size)]

    def holds_on_nodes(self, request: SchedulingRequest, size: Size, nodes: tuple[str, ...]) -> list[Hold]:
        """The holds whose room the request would take on these nodes."""
        holds = []
        for name in dict.fromkeys(nodes):
            node = self.pool.nodes[name]
            hold = node.hold
            if hold and hold.request.id != request.id:
                taken = size.on_node(nodes, name)
                held = hold.size.per_worker * hold.nodes.count(name)
                # A slice of another kind is not in the holder's way, however long the holder waits for its own.
                needed, room = (taken, node.room - held) if self.pool.shapes.slices else (taken + held, node.room)
                if not needed.fits_in(room):
                    holds.append(hold)
        return holds

    def _takes_held_quota(self, hold: Hold, request: SchedulingRequest, size: Size) -> bool:
        pool = self.pool
        holder = hold.request
        if request.id in pool.holds and (request.since, request.id) <= (holder.since, holder.id):
            return False  # the older of two holders goes first, or they could wait for each other
        project = pool.branches[request.project]
        together = size.charge + hold.size.charge
        if holder.project == request.project:
            pool.update_shares()
            both_need_guarantee = not request.preemptible and not holder.preemptible
            # A part that adds no load may still be the first on its GPU that cannot be preempted.
            if both_need_guarantee and project.unpreemptible + together + (not size.charge) > project.guaranteed:
                return True
            if self._is_firm(hold) and hold.size.charge <= project.share < project.load + together:
                return True
        elif is_guaranteed(pool, request, size):
            return False
        holders_chain = pool.branches[holder.project].chain
        return any(branch.load + together > limit and branch in holders_chain for branch, limit in project.limits)

    def _only_backfill_is_in_the_way(self, hold: Hold) -> bool:
        holder_id = hold.request.id
        if holder_id not in self._is_ready:
            self._is_ready[holder_id] = self._has_room_but_for_backfill(hold) and self._has_quota_but_for_backfill(hold)
        return self._is_ready[holder_id]

    def _has_room_but_for_backfill(self, hold: Hold) -> bool:
        return all(
            needed.fits_in(room_without_backfill(node, hold.backfilled)) for node, needed in held_room(self.pool, hold)
        )

    def _has_quota_but_for_backfill(self, hold: Hold) -> bool:
        for excess, counts_against in self._quota_shortfalls(hold):
            backfill = filter(counts_against, running_backfill(self.pool, hold))
            if excess > relief_from(backfill):
                return False
        return True

    def _is_firm(self, hold: Hold) -> bool:
        return self.now >= self._firm_at(hold)

    def _firm_at(self, hold: Hold) -> float:
        return hold.request.since + FIRM_AFTER * self.pool.rules.hold_after

    def _is_within_share(self, request: SchedulingRequest, size: Size) -> bool:
        self.pool.update_shares()
        project = self.pool.branches[request.project]
        return size.is_charged and not request.guest and project.load + size.charge <= project.share

    def _load_with_holder(self, hold: Hold) -> int:
        """The load of the holder's project once the holder has started, and its backfill has gone."""
        project = self.pool.branches[hold.request.project]
        backfill = [project.preemptible[key] for key in hold.backfilled if key in project.preemptible]
        return project.load - (relief_from(backfill) if backfill else 0) + hold.size.charge

    def _quota_shortfalls(self, hold: Hold) -> list[_QuotaShortfall]:
        branches = self.pool.branches
        holder = hold.request
        project = branches[holder.project]

        def is_under(branch: QuotaTreeNode) -> Callable[[Allocation], bool]:
            return lambda work: work.request.project in branches and branch in branches[work.request.project].chain

        def needs_same_guarantee(work: Allocation) -> bool:
            return work.request.project == holder.project and not work.request.preemptible

        shortfalls = []
        for branch, limit in project.limits:
            excess = branch.load + hold.size.charge - limit
            if excess > 0:
                shortfalls.append(_QuotaShortfall(excess, is_under(branch)))
        excess = project.unpreemptible + hold.size.charge - project.guaranteed
        if not holder.preemptible and excess > 0:
            shortfalls.append(_QuotaShortfall(excess, needs_same_guarantee))
        return shortfalls

    def _quota_clears_at(self, hold: Hold, shortfall: _QuotaShortfall) -> float:
        excess = shortfall.excess
        in_the_way = filter(shortfall.counts_against, self.pool.running.values())
        departures = Departures()
        for ends_at, allocation in _by_end_time(in_the_way, hold.backfilled):
            excess -= departures.freed_by(allocation).charge
            if excess <= 0:
                return ends_at
        return inf


def held_room(pool: PoolState, hold: Hold) -> list[tuple[NodeState, Resources]]:
    """The hold's nodes, with what the holder needs of each."""
    if len(hold.nodes) == 1:
        return [(pool.nodes[hold.nodes[0]], hold.size.per_worker)]
    return [(pool.nodes[name], hold.size.per_worker * count) for name, count in Counter(hold.nodes).items()]


def running_backfill(pool: PoolState, hold: Hold) -> list[Allocation]:
    return [pool.running[key] for key in hold.backfilled if not pool.running[key].stopping]


def room_without_backfill(node: NodeState, backfill: Collection[int]) -> Resources:
    room = node.free_later
    if backfill:
        departures = Departures()
        for key, allocation in node.allocations.items():
            if key in backfill and not allocation.stopping:
                room += departures.freed_by(allocation).on_node(allocation.nodes, node.name)
    return room


def node_clears_at(node: NodeState, needed: Resources, backfill: Collection[int]) -> float:
    """When `needed` fits on the node, going by time limits: -inf if it could now, and inf if they do not tell."""
    room = node.free_later
    if needed.fits_in(room):
        return -inf
    departures = Departures()
    for ends_at, allocation in _by_end_time(node.allocations.values(), backfill):
        room += departures.freed_by(allocation).on_node(allocation.nodes, node.name)
        if needed.fits_in(room):
            return ends_at
    return inf


def _by_end_time(allocations: Iterable[Allocation], backfill: Collection[int]) -> list[tuple[float, Allocation]]:
    """Those with a known end, the soonest first. Backfill can be preempted at any time, so it comes before all."""
    ends = []
    for allocation in allocations:
        ends_at = -inf if allocation.request.id in backfill else allocation.ends_by
        if ends_at < inf and not allocation.stopping:
            ends.append((ends_at, allocation))
    return sorted(ends, key=lambda end: end[0])
