"""One pass over a pool's queue."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from heapq import heapify, heappop, heapreplace
from math import inf

from quotas.scheduler.fair_order import in_turn
from quotas.scheduler.holds import Holds, Terms
from quotas.scheduler.limits import fits_limits, has_allowance
from quotas.scheduler.placement import find_placement
from quotas.scheduler.preemption import Move, Planner
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, EquivalenceClass, Nomination, SchedulingRequest

_MAX_ROUNDS = 8  # whatever is left to do after these is done by the next pass
MAX_MOVES = 200  # so that a pass stays short when a whole pool changes hands


class PreemptionCause(Enum):
    GUARANTEE = auto()
    SHARE = auto()
    PRIORITY = auto()
    BACKFILL = auto()


@dataclass(frozen=True, slots=True)
class Preemption:
    preemptor: int
    cause: PreemptionCause
    load: int  # of the victim's project, just before

    claimant = property(lambda self: self.preemptor)  # MOVED


@dataclass(slots=True)
class Decisions:
    """Starts and stops are keyed by request id, in the order in which they were decided."""

    starts: dict[int, Allocation] = field(default_factory=dict)
    stops: dict[int, Preemption] = field(default_factory=dict)
    is_cut_short: bool = False  # another pass should follow at once


def schedule(pool: PoolState, now: float = 0) -> Decisions:
    """Starts and stops what it should, and updates `pool` to match: its claims and holds too."""
    if not pool.queue:
        return Decisions()
    pool.update_guarantees()
    if len(pool.queue) == 1 and not pool.holds and not pool.nominations:  # the usual case needs no turns and no plans
        [request] = pool.queue.values()
        size = pool.shapes.size(request.wanted)
        is_allowed = has_allowance(pool, request, size) and fits_limits(pool.branches[request.project], size)
        if is_allowed and (nodes := find_placement(pool, request, size)):
            return Decisions({request.id: pool.start(request, size, nodes, now)})
    if pool.rules.half_life:
        pool.update_shares(afresh=True)
    return _Pass(pool, now).run()


class _Pass:
    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now = pool, now
        self.decisions = Decisions()
        self.holds = Holds(pool, now)
        self.planner = Planner(pool, now)
        self.moves = 0
        self.a_plan_failed = False
        self.needs_another_round = False

    def run(self) -> Decisions:
        pool = self.pool
        for _ in range(_MAX_ROUNDS):
            for request_id in sorted(pool.nominations):
                self.follow_up(pool.nominations[request_id])
            if pool.waiting:
                self.holds.review()
                self.take_turns(guaranteed=True)
            if pool.waiting:
                self.take_turns()
            if pool.guests:
                self.take_turns(guests=True)
            if not self.needs_another_round or self.decisions.is_cut_short:
                break
            self.planner = Planner(pool, self.now)
            self.a_plan_failed = self.needs_another_round = False
        return self.decisions

    def follow_up(self, claim: Nomination) -> None:
        """Starts a claimant that has its room, and lets go of a claim that cannot come true any more."""
        pool, request, size = self.pool, claim.request, claim.size
        pool.drop_nomination(request.id)
        project = pool.branches[request.project]
        if not has_allowance(pool, request, size) or any(b.load + size.charge > limit for b, limit in project.limited):
            return
        needs = [(pool.nodes[name], size.on_node(claim.nodes, name)) for name in set(claim.nodes)]
        if not all(node.admits(request) and needed.fits_in(node.later) for node, needed in needs):
            return
        if fits_limits(project, size):
            is_free = all(needed.fits_in(node.free) for node, needed in needs)
            if nodes := claim.nodes if is_free else find_placement(pool, request, size):
                self.start(request, size, nodes, claim.backfilled_holds)
                return
        pool.add_nomination(request.id, claim.nodes, claim.backfilled_holds)

    def take_turns(self, *, guaranteed: bool = False, guests: bool = False) -> None:
        if self.decisions.is_cut_short:
            return
        pool, projects = self.pool, {}
        most, idle = pool.nodes.most_gpus, pool.nodes.idle_gpus
        for project in pool.waiting.values():
            lines = []
            for line in project.lines.values():
                first, (each, workers, charge, _) = line.requests[0], line.size
                if first.guest != guests or not (guests or project.has_guarantee_for(charge) == guaranteed):
                    continue
                if (each.gpus <= most and each.gpus * workers <= idle) or self.might_stop_others(
                    project, first, line.size
                ):
                    lines.append(line)
            if lines:
                oldest = min([line.requests[0].id for line in lines])
                projects[project] = oldest, self.serve(project, lines, guaranteed)
        if projects:
            for _ in in_turn(pool, projects):
                if self.moves >= MAX_MOVES and self.decisions.stops:
                    self.decisions.is_cut_short = True
                    return

    def might_stop_others(self, project: QuotaTreeNode, request: SchedulingRequest, size: Size) -> bool:
        """A quick look, which saves most lines a real one."""
        if request.guest:
            return False
        pool, hold = self.pool, self.pool.holds.get(request.id)
        own = sum([pool.running[loan].size.charge for loan in hold.backfilled]) if hold else 0
        if has_lower := bool(project.priorities) and min(project.priorities) < request.priority:
            own += sum(
                [each.size.charge for each in project.stoppable.values() if each.request.priority < request.priority]
            )
        pool.update_shares()
        guaranteed = project.has_guarantee_for(size.charge - own)
        entitled = guaranteed or project.load - own + size.charge <= project.share
        if not (entitled or hold or has_lower):
            return False
        if pool.nodes.are_freeing or (guaranteed and any(other.backfilled for other in pool.holds.values())):
            return True
        most = pool.nodes.idle_gpus + own + (self.planner.most_gpus(to_guarantee=guaranteed) if entitled else 0)
        self.a_plan_failed |= (is_too_large := size.per_worker.gpus * size.workers > most)
        return not is_too_large

    def serve(
        self, project: QuotaTreeNode, lines: list[EquivalenceClass], guaranteed: bool
    ) -> Iterator[SchedulingRequest]:
        """Tries a project's requests by priority and age, and yields after each that gets anywhere."""
        heap = [(-line.requests[0].priority, line.requests[0].id, line) for line in lines]
        heapify(heap)
        while heap:
            line, served = heap[0][2], None
            if line.requests and (not guaranteed or project.has_guarantee_for(line.size.charge)):
                served = self.try_line(line)
            if served and line.requests:
                heapreplace(heap, (-line.requests[0].priority, line.requests[0].id, line))
            else:
                heappop(heap)
            if served:
                yield served

    def try_line(self, line: EquivalenceClass) -> SchedulingRequest | None:
        first = line.requests[0]
        if not has_allowance(self.pool, first, line.size):
            return None
        if self.try_request(first, line.size):
            return first
        if (
            self.pool.holds
            and len(line.requests) > 1
            and self.pool.timed
            and line.size.per_worker.gpus <= self.pool.nodes.most_gpus
        ):
            # The others differ only in their time limits, which may be short enough for what is held.
            windows = {window for hold in self.pool.holds.values() if (window := self.holds.window(hold)) < inf}
            for window in sorted(windows, reverse=True):
                short = next((request for request in line.requests if request.time_left <= window), first)
                if short is not first and self.try_request(short, line.size):
                    return short
        return None

    def try_request(self, request: SchedulingRequest, size: Size) -> bool:
        pool = self.pool
        fits = fits_limits(pool.branches[request.project], size)
        if not pool.holds:
            return self.try_with(request, size, fits, frozenset())
        on_quota = self.holds.on_quota(request, size)
        if any(self.holds.terms(hold, request, size) is Terms.BARRED for hold in on_quota):
            return False
        if fits and (nodes := find_placement(pool, request, size)):
            self.start(request, size, nodes)
            return True
        barred, firm = self.holds.closed_to(request, size)
        if firm:
            holds = [] if request.often_preempted else [pool.holds[key] for key in firm]
            loans = frozenset().union(
                *(hold.backfilled & pool.branches[hold.request.project].stoppable.keys() for hold in holds)
            )
            if self.try_with(request, size, fits, barred | firm, loans):
                return True
            soon = pool.rules.min_runtime
            if soon and Planner(pool, self.now + soon).plan(request, size, barred | firm, loans):
                return False
        return self.try_with(request, size, fits, barred)

    def try_with(
        self,
        request: SchedulingRequest,
        size: Size,
        fits: bool,
        closed: frozenset[int],
        loans: frozenset[int] = frozenset(),
    ) -> bool:
        pool = self.pool
        if fits and (nodes := find_placement(pool, request, size, pool.holds.keys() - closed)):
            self.start(request, size, nodes)
            return True
        if request.guest:
            return False
        if move := self.planner.plan(request, size, closed, loans):
            self.make(move, request, size)
            return True
        self.a_plan_failed = True
        return False

    def start(
        self, request: SchedulingRequest, size: Size, nodes: tuple[str, ...], only: Container[int] | None = None
    ) -> None:
        """A claimant owes nothing to a hold that came after its claim, so `only` some may count it as a loan."""
        pool = self.pool
        if pool.holds and request.preemptible:
            for hold in (*self.holds.on_nodes(request, size, nodes), *self.holds.on_quota(request, size)):
                is_owed = only is None or hold.request.id in only
                if is_owed and self.holds.is_loan(hold, request, size):
                    hold.backfilled.add(request.id)
        # What its hold kept from others is theirs now. And as a new borrower, its project may be in reach of a claim.
        self.needs_another_round |= request.id in pool.holds or self.a_plan_failed
        self.decisions.starts[request.id] = pool.start(request, size, nodes, self.now)
        self.holds.forget()

    def make(self, move: Move, request: SchedulingRequest, size: Size) -> None:
        pool = self.pool
        guaranteed = pool.branches[request.project].has_guarantee_for(size.charge)
        lenders = [key for key, hold in pool.holds.items() if self.holds.is_loan(hold, request, size)]
        for victim in move.victims:
            key, project = victim.request.id, pool.branches.get(victim.request.project)
            if self.decisions.starts.pop(key, None):  # it has not really started yet, so it just does not
                pool.release(key)
                pool.enqueue(victim.request._replace(often_preempted=True))
                continue
            if key in move.loans:
                cause = PreemptionCause.BACKFILL
            elif victim.request.project == request.project:
                cause = PreemptionCause.PRIORITY
            else:
                cause = PreemptionCause.GUARANTEE if guaranteed else PreemptionCause.SHARE
            self.decisions.stops[key] = Preemption(request.id, cause, project.load if project else 0)
            pool.stop(victim, self.now)
        pool.add_nomination(request.id, move.nodes, lenders)
        self.moves += 1
        self.planner.note(move.victims)
        self.holds.forget()
        self.needs_another_round = True
