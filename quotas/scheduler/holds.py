"""Holds: which large work gets one, on which nodes, and who may use what is held meanwhile."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from itertools import islice
from math import inf

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, Hold, SchedulingRequest

MAX_HOLDS = 16  # in a pool at once; the rest follow, the longest waiting first
# After this many times `hold_after`, a hold is firm: it covers the holder's part of its project's share too, and
# guaranteed work to which it yields looks for room elsewhere first.
FIRM_AFTER = 6
_ALTERNATIVES = 8  # nodes looked at beyond the emptiest that would do, where no time limit tells more


class Terms(Enum):
    """On which a request may use what is held for another."""

    FREE = auto()
    LAST_RESORT = auto()
    LOAN = auto()
    BARRED = auto()


class Holds:
    """The holds of a pool during one pass."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now = pool, now
        self._ripe: dict[int, bool] = {}
        self._opens_at: dict[int, float] = {}
        self._closed: dict[object, tuple[frozenset[int], frozenset[int]]] = {}

    def forget(self) -> None:
        """To be called when work has started or stopped."""
        self._ripe.clear()
        self._opens_at.clear()
        self._closed.clear()

    def closed_to(self, request: SchedulingRequest, size: Size) -> tuple[frozenset[int], frozenset[int]]:
        """The holds that bar the request, and those that it may use only as a last resort."""
        own = self.pool.branches[request.project].hold and request.id
        standing = self._is_guaranteed(request, size), self._is_within_share(request, size)
        if (key := (own, request.preemptible, request.time_left, standing)) not in self._closed:
            terms = [(hold.request.id, self.terms(hold, request, size)) for hold in self.pool.holds.values()]
            self._closed[key] = (
                frozenset([holder for holder, each in terms if each is Terms.BARRED]),
                frozenset([holder for holder, each in terms if each is Terms.LAST_RESORT]),
            )
        return self._closed[key]

    def terms(self, hold: Hold, request: SchedulingRequest, size: Size) -> Terms:
        holder = hold.request
        if holder.project == request.project:
            if holder.id == request.id or holder.priority < request.priority:
                return Terms.FREE
        elif self._is_guaranteed(request, size) and self._would_borrow(hold):
            # Without this, guaranteed work would replace itself on the held nodes for ever.
            return Terms.LAST_RESORT if self._is_firm(hold) else Terms.FREE
        elif self._is_within_share(request, size) and self._would_pass_share(hold):
            return Terms.FREE  # as a loan, it would be stopped only to take the room straight back
        if request.time_left < inf and request.time_left <= self.window(hold) < inf:
            return Terms.FREE
        return Terms.LOAN if request.preemptible and not self.is_ripe(hold) else Terms.BARRED

    def is_loan(self, hold: Hold, request: SchedulingRequest, size: Size) -> bool:
        """Whether the holder may take back what the request uses of its hold."""
        return request.preemptible and self.terms(hold, request, size) in (Terms.LOAN, Terms.BARRED)

    def window(self, hold: Hold) -> float:
        """How long it takes, by time limits, until the holder can start."""
        if hold.request.id not in self._opens_at:
            self._opens_at[hold.request.id] = max(
                *(_clears_at(node, needed, hold.backfilled) for node, needed in self._needs(hold)),
                *(self._quota_clears_at(hold, *bound) for bound in self._bounds(hold)),
                self.now,
            )
        return self._opens_at[hold.request.id] - self.now

    def is_ripe(self, hold: Hold) -> bool:
        """Whether only its loans are in the holder's way."""
        if hold.request.id not in self._ripe:
            self._ripe[hold.request.id] = all(
                needed.fits_in(_attainable(node, hold.backfilled)) for node, needed in self._needs(hold)
            ) and all(
                excess <= sum(loan.size.charge for loan in self._loans(hold) if counts(loan))
                for excess, counts in self._bounds(hold)
            )
        return self._ripe[hold.request.id]

    def on_quota(self, request: SchedulingRequest, size: Size) -> list[Hold]:
        """The holds whose part of a limit, a guarantee or a share the request would take."""
        project = self.pool.branches[request.project]
        if not size.charge or (request.preemptible and not project.limited and not project.hold):
            return []
        found = []
        for hold in self.pool.holds.values():
            holder, both = hold.request, size.charge + hold.size.charge
            if request.id in self.pool.holds and (request.since, request.id) <= (holder.since, holder.id):
                continue  # or two holders could each wait for the other
            if holder.project == request.project:
                fixed = not request.preemptible and not holder.preemptible
                self.pool.update_shares()
                if (fixed and project.unpreemptible + both > project.guaranteed) or (
                    self._is_firm(hold) and hold.size.charge <= project.share < project.load + both
                ):
                    found.append(hold)
                    continue
            elif self._is_guaranteed(request, size):
                continue
            chain = self.pool.branches[holder.project].chain
            if any(branch.load + both > limit and branch in chain for branch, limit in project.limited):
                found.append(hold)
        return found

    def on_nodes(self, request: SchedulingRequest, size: Size, nodes: tuple[str, ...]) -> list[Hold]:
        """The holds whose room the request would take on these nodes."""
        found = []
        for name in dict.fromkeys(nodes):
            node = self.pool.nodes[name]
            if (hold := node.hold) and hold.request.id != request.id:
                both = size.on_node(nodes, name) + hold.size.per_worker * hold.nodes.count(name)
                if not both.fits_in(node.room):
                    found.append(hold)
        return found

    def review(self) -> None:
        """Ends holds whose nodes or turn have gone, moves others to better nodes, and grants those that are due."""
        pool = self.pool
        self.forget()
        due = {project: first for project in pool.waiting.values() if (first := self._first_due(project))}
        for hold in sorted(pool.holds.values(), key=lambda hold: (hold.request.since, hold.request.id)):
            holder = hold.request
            if due.get(pool.branches[holder.project], holder).priority > holder.priority:
                pool.drop_hold(holder.id)
            elif self._could_be_better(hold) and (nodes := self._choose(holder, hold)) != hold.nodes:
                loans = [
                    loan.request.id
                    for loan in self._loans(hold)
                    if set(loan.nodes) & set(nodes or ()) or not set(loan.nodes) & set(hold.nodes)
                ]
                pool.drop_hold(holder.id)
                if nodes:
                    pool.add_hold(holder.id, nodes, loans)
        for request in sorted(due.values(), key=lambda request: (request.since, request.id)):
            if pool.branches[request.project].hold:
                continue
            if len(pool.holds) >= MAX_HOLDS:
                break
            if nodes := self._choose(request, None):
                pool.add_hold(request.id, nodes)
            elif self._is_kept_out_by_holds(request):
                break  # younger holds would keep it from ever getting one

    def _first_due(self, project: QuotaTreeNode) -> SchedulingRequest | None:
        latest, first = self.now - self.pool.rules.hold_after, None
        for line in project.lines.values():
            head = line.requests[0]
            if (
                head.since > latest
                or head.guest
                or head.id in self.pool.holds
                or not self.pool.shapes.is_large(line.size)
            ):
                continue
            if first and (-first.priority, first.id) < (-head.priority, head.id):
                continue
            if project.hold and project.hold.request.priority >= head.priority:
                continue
            self.pool.update_shares()
            if line.size.charge <= (project.share if head.preemptible else project.guaranteed):
                first = head
        return first

    def _could_be_better(self, hold: Hold) -> bool:
        needs, units_in = self._needs(hold), self.pool.shapes.units_in
        if not all(node.admits(hold.request) and needed.fits_in(node.offered) for node, needed in needs):
            return True
        best = next((units_in(node.room) for node in self.pool.nodes.emptiest() if not node.hold), 0)
        return best > 0 and any(
            units_in(_attainable(node, hold.backfilled)) < min(units_in(needed), best) for node, needed in needs
        )

    def _choose(self, request: SchedulingRequest, own: Hold | None) -> tuple[str, ...] | None:
        """The nodes likeliest to come free: soonest by time limits, and then with the least still to end."""
        pool, size, loans = self.pool, self.pool.shapes.size(request.wanted), own.backfilled if own else ()
        unheld = (node for node in pool.nodes.emptiest() if not node.hold)
        suitable = (node for node in unheld if node.admits(request) and size.per_worker.fits_in(node.offered))
        nodes = list(suitable if pool.timed_runs else islice(suitable, size.workers + _ALTERNATIVES))
        nodes += [node for node, _ in self._needs(own) if node.admits(request)] if own else []
        places = []
        for node in nodes:
            has = _attainable(node, loans)
            for count in range(1, 1 + min(size.per_worker.copies_in(node.offered), size.workers)):
                needed = size.per_worker * count
                short = pool.shapes.units_in(needed - needed.at_most(has))
                clears_at = _clears_at(node, needed, loans) if pool.timed_runs else inf
                places.append((clears_at, short, not node.hold, len(node.allocations), node.number, node.name))
        places.sort()
        return tuple(sorted(name for *_, name in places[: size.workers])) if len(places) >= size.workers else None

    def _is_kept_out_by_holds(self, request: SchedulingRequest) -> bool:
        size = self.pool.shapes.size(request.wanted)
        nodes = (node for node in self.pool.nodes.values() if node.exists and node.admits(request))
        return sum(size.per_worker.copies_in(node.offered) for node in nodes) >= size.workers

    def _is_firm(self, hold: Hold) -> bool:
        return self.now - hold.request.since >= FIRM_AFTER * self.pool.rules.hold_after

    def _is_guaranteed(self, request: SchedulingRequest, size: Size) -> bool:
        project = self.pool.branches[request.project]
        return size.charge > 0 and not request.guest and project.has_guarantee_for(size.charge)

    def _is_within_share(self, request: SchedulingRequest, size: Size) -> bool:
        self.pool.update_shares()
        project = self.pool.branches[request.project]
        return size.charge > 0 and not request.guest and project.load + size.charge <= project.share

    def _would_borrow(self, hold: Hold) -> bool:
        return self._load_with_holder(hold) > self.pool.branches[hold.request.project].guaranteed

    def _would_pass_share(self, hold: Hold) -> bool:
        return self._load_with_holder(hold) > self.pool.branches[hold.request.project].share

    def _load_with_holder(self, hold: Hold) -> int:
        project = self.pool.branches[hold.request.project]
        lent = sum([project.stoppable[loan].size.charge for loan in hold.backfilled if loan in project.stoppable])
        return project.load - lent + hold.size.charge

    def _needs(self, hold: Hold) -> list[tuple[NodeState, Resources]]:
        if len(hold.nodes) == 1:
            return [(self.pool.nodes[hold.nodes[0]], hold.size.per_worker)]
        return [(self.pool.nodes[name], hold.size.per_worker * count) for name, count in Counter(hold.nodes).items()]

    def _loans(self, hold: Hold) -> list[Allocation]:
        return [holding for loan in hold.backfilled if not (holding := self.pool.running[loan]).stopping]

    def _bounds(self, hold: Hold) -> list[tuple[int, Callable[[Allocation], bool]]]:
        """By how much the holder would pass each bound on its quota, and which work counts against that."""
        branches, charge = self.pool.branches, hold.size.charge
        project = branches[hold.request.project]

        def under(branch: QuotaTreeNode) -> Callable[[Allocation], bool]:
            return lambda each: each.request.project in branches and branch in branches[each.request.project].chain

        def fixed(each: Allocation) -> bool:
            return each.request.project == hold.request.project and not each.request.preemptible

        bounds = [(branch.load + charge - limit, under(branch)) for branch, limit in project.limited]
        if not hold.request.preemptible:
            bounds.append((project.unpreemptible + charge - project.guaranteed, fixed))
        return [bound for bound in bounds if bound[0] > 0]

    def _quota_clears_at(self, hold: Hold, excess: int, counts: Callable[[Allocation], bool]) -> float:
        for at, holding in _by_end(filter(counts, self.pool.running.values()), hold.backfilled):
            if (excess := excess - holding.size.charge) <= 0:
                return at
        return inf


def _attainable(node: NodeState, loans: Collection[int]) -> Resources:
    has = node.later
    for key, tenant in node.allocations.items() if loans else ():
        if key in loans and not tenant.stopping:
            has += tenant.size.on_node(tenant.nodes, node.name)
    return has


def _clears_at(node: NodeState, needed: Resources, loans: Collection[int]) -> float:
    has = node.later
    if needed.fits_in(has):
        return -inf
    for at, tenant in _by_end(node.allocations.values(), loans):
        if needed.fits_in(has := has + tenant.size.on_node(tenant.nodes, node.name)):
            return at
    return inf


def _by_end(holdings: Iterable[Allocation], loans: Collection[int]) -> list[tuple[float, Allocation]]:
    ends = ((-inf if each.request.id in loans else each.ends_by, each) for each in holdings if not each.stopping)
    return sorted((pair for pair in ends if pair[0] < inf), key=lambda pair: pair[0])
