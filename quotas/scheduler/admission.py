"""One scheduling cycle over a pool's queue. The package's docstring walks through it."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import inf

from quotas.scheduler.fair_order import (
    BORROWING_PHASE,
    GUARANTEED_PHASE,
    GUEST_PHASE,
    ProjectQueue,
    QueuePhase,
    merge_in_fair_order,
)
from quotas.scheduler.hold_grants import update_holds
from quotas.scheduler.holds import HoldAccess, HoldRules
from quotas.scheduler.limits import fits_fixed_bounds, fits_limits
from quotas.scheduler.move_plan import may_be_moved
from quotas.scheduler.moves import OffLimits
from quotas.scheduler.part_admission import PartAdmission, PartPreemption, review_part_nomination
from quotas.scheduler.part_placement import GpuChoices, choose_gpu
from quotas.scheduler.placement import find_placement
from quotas.scheduler.preemption import PreemptionPlanner
from quotas.scheduler.preemption_rights import is_guaranteed
from quotas.scheduler.prospects import Prospects
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.turns import first_in_turn_within, has_teammates_waiting, in_turn, may_pass_teammate
from quotas.scheduler.victims import PreemptionResult
from quotas.scheduler.work import Allocation, EquivalenceClass, Nomination, SchedulingRequest

_MAX_ROUNDS = 8  # whatever is left to do after these is done by the next cycle
MAX_NOMINATIONS = 200  # in one cycle, so that it stays short when a whole pool changes hands
_MAX_NODES_TRIED_WITH_SHARING = 3000  # for moves, in one cycle of a pool that shares GPUs


class PreemptionCause(Enum):
    GUARANTEE = auto()  # another project takes its guarantee back
    SHARE = auto()  # another project is below its fair share
    PRIORITY = auto()  # the victim's own project has work of higher priority
    BACKFILL = auto()  # the victim was backfilling held room
    UNCHARGED = auto()  # the victim is charged nothing, and guaranteed work needs its CPU or memory
    MOVE = auto()  # guaranteed work needs the victim's place, and room is kept for the victim elsewhere


@dataclass(frozen=True, slots=True)
class Preemption:
    """Why a victim is stopped."""

    preemptor: int  # the id of the request that gets the room
    cause: PreemptionCause
    load: int  # of the victim's project, just before


@dataclass(slots=True)
class Decisions:
    """Starts and stops are keyed by request id, in the order in which they were decided."""

    starts: dict[int, Allocation] = field(default_factory=dict)
    stops: dict[int, Preemption] = field(default_factory=dict)
    # Started, and then put back in the queue by the same cycle. That makes a request `often_preempted`.
    taken_back: set[int] = field(default_factory=set)
    is_cut_short: bool = False  # another cycle should follow at once
    nodes_tried: int = field(default=0, compare=False)  # in the search for moves


def schedule(pool: PoolState, now: float = 0, *, may_stop: bool = True) -> Decisions:
    """Decides what starts and what is preempted, and updates `pool` to match, with its nominations and holds.

    Without `may_stop`, it only starts what fits, and leaves the holds as they are.
    """
    if not pool.queue:
        return Decisions()
    pool.update_guarantees()
    if len(pool.queue) == 1 and not pool.holds and not pool.nominations:
        # The usual case is one request that fits. It needs no shares, no order and no preemption.
        [request] = pool.queue.values()
        size = pool.shapes.size(request.wanted)
        if size.is_part:
            place = choose_gpu(GpuChoices(pool, request, size))
            if place:
                allocation = pool.start(request, size, (place.node,), now, place.gpu_index)
                pool.recount_parts()
                return Decisions({request.id: allocation})
        elif fits_fixed_bounds(pool, request, size) and fits_limits(pool.branches[request.project], size):
            nodes = find_placement(pool, request, size)
            if nodes:
                return Decisions({request.id: pool.start(request, size, nodes, now)})
    if pool.rules.half_life:
        pool.update_shares(force=True)  # with a history, shares change as time passes
    return _SchedulingCycle(pool, now, may_stop=may_stop).run()


class _SchedulingCycle:
    """A method whose name begins with `try_` returns whether the request was started or nominated."""

    def __init__(self, pool: PoolState, now: float, *, may_stop: bool) -> None:
        self.pool = pool
        self.may_stop = may_stop
        self.now = now
        self.decisions = Decisions()
        self.hold_rules = HoldRules(pool, now)
        self.planner = PreemptionPlanner(pool, now)
        self.prospects = Prospects(self.planner.candidates, may_stop=self.may_stop)
        self.last_started_before: dict[tuple[int, int], float] = {}  # for the people whose work this cycle has started
        self.nomination_count = 0
        self.openings = 0  # counts the preemptions and the holders' starts, which can free room for other requests
        self.has_failed_preemption = False  # in this round
        self.needs_another_round = False
        self.phase = GUARANTEED_PHASE

    def run(self) -> Decisions:
        pool = self.pool
        for _ in range(_MAX_ROUNDS):
            pool.recount_parts()
            self.review_nominations()
            pool.recount_parts()
            if pool.waiting_projects:
                self.hold_rules.clear_cache()
                if self.may_stop:
                    update_holds(pool, self.now)
                self.run_phase(GUARANTEED_PHASE)
            if pool.waiting_projects:
                self.run_phase(BORROWING_PHASE)
            if pool.guest_count:
                self.run_phase(GUEST_PHASE)
            self.decisions.nodes_tried += self.planner.move_index.nodes_tried
            if not self.needs_another_round or self.decisions.is_cut_short:
                break
            self.planner = PreemptionPlanner(pool, self.now)
            self.prospects = Prospects(self.planner.candidates, may_stop=self.may_stop)
            self.has_failed_preemption = False
            self.needs_another_round = False
        else:
            self.review_nominations()  # the last round may have nominated a request whose room is free already
        pool.recount_parts()
        return self.decisions

    def review_nominations(self) -> None:
        for request_id in sorted(self.pool.nominations):
            nomination = self.pool.nominations[request_id]
            if not _only_waits_for_victims(self.pool, nomination):
                self.review_nomination(nomination)

    def review_nomination(self, nomination: Nomination) -> None:
        """Starts a nominated request that has its room, and drops a nomination that cannot come true any more."""
        pool = self.pool
        request = nomination.request
        size = nomination.size
        project = pool.branches[request.project]
        pool.drop_nomination(request.id)  # so that the checks below do not count the request twice
        if size.is_part:
            can_come_true, place = review_part_nomination(pool, nomination)
            if place:
                self.start(request, place.size, (place.node,), nomination.backfilled_holds, place.gpu_index)
            elif can_come_true:
                pool.add_nomination(request.id, nomination.nodes, nomination.backfilled_holds, nomination.gpu_index)
            return
        if not fits_fixed_bounds(pool, request, size) or project.would_pass_limit(size.charge):
            return
        needs = [(pool.nodes[name], size.on_node(nomination.nodes, name)) for name in set(nomination.nodes)]
        if not all(node.admits(request) and needed.fits_in(node.free_later) for node, needed in needs):
            return
        if not pool.topology.lie_within(pool.topology.rule_for(request, size), nomination.nodes):
            return  # a node's labels have changed
        if fits_limits(project, size):
            is_free = all(needed.fits_in(node.free) for node, needed in needs)
            nodes = nomination.nodes if is_free else find_placement(pool, request, size)
            if nodes:
                self.start(request, size, nodes, only_holds=nomination.backfilled_holds)
                if not is_free and pool.nominations:  # one that was reviewed earlier may fit in the room that it leaves
                    self.needs_another_round = True
                return
        pool.add_nomination(request.id, nomination.nodes, nomination.backfilled_holds)

    def run_phase(self, phase: QueuePhase) -> None:
        """Lets the projects take turns, with those of their requests that belong to the phase."""
        if self.decisions.is_cut_short:
            return
        pool = self.pool
        self.phase = phase
        queues = {
            project: ProjectQueue(project.queue_bounds.oldest, self.admit_from(project, phase))
            for project in self.prospects.projects_in(phase)
        }
        if not queues:
            return
        for _ in merge_in_fair_order(pool, queues):  # every step starts or nominates one request
            if self.nomination_count >= MAX_NOMINATIONS and self.decisions.stops:
                self.decisions.is_cut_short = True
                return

    def admit_from(self, project: QuotaTreeNode, phase: QueuePhase) -> Iterator[SchedulingRequest]:
        """Tries a project's requests in turn, and yields every one that is started or nominated."""
        while classes := self.prospects.classes_in(project, phase):
            openings = self.openings
            for admitted in self.admit_in_turn(project, classes, phase):
                yield admitted
                if self.openings != openings and has_teammates_waiting(project):
                    break  # somebody who was passed over may have a chance, and must get it before the next in turn
            else:
                return

    def admit_in_turn(
        self, project: QuotaTreeNode, classes: list[EquivalenceClass], phase: QueuePhase
    ) -> Iterator[SchedulingRequest]:
        failed: set[tuple[EquivalenceClass, bool]] = set()
        for peers, request in in_turn(self.pool, classes):
            # Requests that are alike fare alike, except that some people may pass the project's hold.
            kind = peers, project.hold is not None and may_pass_teammate(self.pool, request, project.hold)
            if kind in failed or (phase.is_guaranteed and not project.has_guarantee_for(peers.size.least_charge)):
                continue
            admitted = self.admit_one_of(peers, request)
            if admitted:
                yield admitted
            else:
                failed.add(kind)

    def admit_one_of(self, peers: EquivalenceClass, first: SchedulingRequest) -> SchedulingRequest | None:
        pool = self.pool
        if not (peers.size.is_part or fits_fixed_bounds(pool, first, peers.size)):
            return None
        if self.try_request(first, peers.size):
            return first
        # The other requests differ only in their time limits. One of them may end before a holder can start.
        if not (pool.holds and len(peers.requests) > 1 and pool.queued_with_time_limit):
            return None
        if peers.size.per_worker.gpus > pool.nodes.most_gpus and not peers.size.is_part:
            return None
        windows = {self.hold_rules.backfill_window(hold) for hold in pool.holds.values()} - {inf}
        for window in sorted(windows, reverse=True):
            short = first_in_turn_within(pool, peers, window)
            if short and short is not first and self.try_request(short, peers.size):
                return short
        return None

    def try_request(self, request: SchedulingRequest, size: Size) -> bool:
        """Looks for room that is not held, then for held room that the request may use, and last for work to move."""
        if size.is_part:
            return self.try_part(request, size)
        pool = self.pool
        is_within_limits = fits_limits(pool.branches[request.project], size)
        if not pool.holds:
            is_admitted = self.try_start_or_preempt(request, size, is_within_limits, frozenset())
            return is_admitted or self.try_moves(request, size)
        for hold in self.hold_rules.holds_on_quota(request, size):
            if self.hold_rules.access(hold, request, size) is HoldAccess.BARRED:
                return False
        if is_within_limits:
            nodes = find_placement(pool, request, size)
            if nodes:
                self.start(request, size, nodes)
                return True
        barred, last_resort = self.hold_rules.closed_holds(request, size)
        if last_resort:
            # Before guaranteed work takes the room of a firm hold, it preempts that hold's backfill or other borrowers.
            closed = barred | last_resort
            backfill = frozenset() if request.often_preempted else self.hold_rules.own_backfill(last_resort)
            if self.try_start_or_preempt(request, size, is_within_limits, closed, backfill):
                return True
            min_runtime = pool.rules.min_runtime
            if min_runtime and PreemptionPlanner(pool, self.now + min_runtime).plan(request, size, closed, backfill):
                # Unless moves help, it waits until `min_runtime` has stopped protecting those victims.
                return self.try_moves(request, size, spares_firm_holds=True)
        return self.try_start_or_preempt(request, size, is_within_limits, barred) or self.try_moves(request, size)

    def try_part(self, request: SchedulingRequest, size: Size) -> bool:
        admission = PartAdmission(
            self.planner,
            self.hold_rules,
            request,
            size,
            only_guaranteed=self.phase.is_guaranteed,
            may_stop=self.may_stop,
        )
        decision = admission.decide()
        if isinstance(decision, PartPreemption):
            self.preempt_and_nominate(decision.result, request, decision.size)
        elif decision:
            self.start(request, decision.size, (decision.node,), gpu_index=decision.gpu_index)
        else:
            self.has_failed_preemption |= not request.guest
            is_waiting = admission.is_waiting_for_victims
            return admission.may_open and self.try_moves(request, size, spares_firm_holds=is_waiting)
        return True

    def try_moves(self, request: SchedulingRequest, size: Size, *, spares_firm_holds: bool = False) -> bool:
        if not (self.may_stop and is_guaranteed(self.pool, request, size)):
            return False
        nodes_tried = self.decisions.nodes_tried + self.planner.move_index.nodes_tried
        if self.pool.rules.gpu_sharing and nodes_tried > _MAX_NODES_TRIED_WITH_SHARING:
            return False
        off_limits = self.holds_off_limits(request, size)
        firm_holds = self.hold_rules.closed_holds(request, size).last_resort
        result = None
        if firm_holds:  # as with preemption, their room is taken only if no other can be had
            result = self.planner.plan_moves(request, size, off_limits.including(firm_holds))
        if not (result or (firm_holds and spares_firm_holds)):
            result = self.planner.plan_moves(request, size, off_limits)
        if result:
            self.preempt_and_nominate(result, request, size)
        return bool(result)

    def holds_off_limits(self, request: SchedulingRequest, size: Size) -> OffLimits:
        """Nothing is moved for room that is only lent. Moved work may use the holds that yield to the request."""
        rules = self.hold_rules
        to_preemptor = set()
        to_moved_work = set()
        for holder_id, hold in self.pool.holds.items():
            if holder_id == request.id or rules.yields_to_guarantee(hold, request, size):
                continue
            to_moved_work.add(holder_id)
            if rules.access(hold, request, size) is not HoldAccess.FREE:
                to_preemptor.add(holder_id)
        return OffLimits(frozenset(to_preemptor), frozenset(to_moved_work))

    def try_start_or_preempt(
        self,
        request: SchedulingRequest,
        size: Size,
        is_within_limits: bool,
        closed_holds: frozenset[int],
        backfill: frozenset[int] = frozenset(),
    ) -> bool:
        """The request may not use the nodes of `closed_holds`, and may preempt `backfill` whatever its quota."""
        pool = self.pool
        if is_within_limits:
            nodes = find_placement(pool, request, size, pool.holds.keys() - closed_holds)
            if nodes:
                self.start(request, size, nodes)
                return True
        if request.guest or not self.may_stop:
            return False
        result = self.planner.plan(request, size, closed_holds, backfill)
        if not result:
            self.has_failed_preemption = True
            return False
        self.preempt_and_nominate(result, request, size)
        return True

    def start(
        self,
        request: SchedulingRequest,
        size: Size,
        nodes: tuple[str, ...],
        only_holds: Container[int] | None = None,
        gpu_index: int | None = None,
    ) -> None:
        """A nominated request owes nothing to a hold that came after its nomination, so it backfills `only_holds`."""
        pool = self.pool
        rules = self.hold_rules
        if pool.holds and request.preemptible:
            for hold in (*rules.holds_on_nodes(request, size, nodes), *rules.holds_on_quota(request, size)):
                is_owed = only_holds is None or hold.request.id in only_holds
                if is_owed and rules.is_backfill(hold, request, size):
                    hold.backfilled.add(request.id)
        # A holder that starts releases what its hold kept from others. And any start can make its project a borrower,
        # whom a request that found no victims earlier in this round may now preempt.
        if request.id in pool.holds or self.has_failed_preemption or self.prospects.has_counted_borrowers:
            self.needs_another_round = True
        opens_gpu = size.is_part and size.gpus > 0  # which parts that were passed over may join
        self.needs_another_round |= opens_gpu
        if request.id in pool.holds or opens_gpu:
            self.openings += 1
        person = request.project, request.person
        self.last_started_before.setdefault(person, pool.last_started.get(person, -inf))
        self.decisions.starts[request.id] = pool.start(request, size, nodes, self.now, gpu_index)
        rules.clear_cache()

    def preempt_and_nominate(self, result: PreemptionResult, request: SchedulingRequest, size: Size) -> None:
        pool = self.pool
        is_owed = is_guaranteed(pool, request, size)
        backfilled_holds = [key for key, hold in pool.holds.items() if self.hold_rules.is_backfill(hold, request, size)]
        for victim in result.victims:
            victim_id = victim.request.id
            if victim_id in self.decisions.starts:
                self.take_back(victim, is_placed_elsewhere=victim_id in result.destinations)
                continue
            project = pool.branches.get(victim.request.project)
            cause = _cause_of(victim, result, request, is_owed=is_owed)
            self.decisions.stops[victim_id] = Preemption(request.id, cause, load=project.load if project else 0)
            pool.stop(victim, self.now)
        pool.add_nomination(request.id, result.nodes, backfilled_holds, result.gpu_index)
        self.keep_room_for_victims(result)
        self.nomination_count += 1
        self.openings += 1
        self.planner.record(result)
        self.hold_rules.clear_cache()
        self.needs_another_round = True

    def take_back(self, victim: Allocation, *, is_placed_elsewhere: bool) -> None:
        """This same cycle had started the victim, so there is nothing to stop."""
        pool = self.pool
        request = victim.request
        del self.decisions.starts[request.id]
        pool.release(request.id)
        if is_placed_elsewhere:
            pool.enqueue(request)
        else:
            pool.enqueue(request._replace(often_preempted=True))
            self.decisions.taken_back.add(request.id)
        person = request.project, request.person
        if all((start.request.project, start.request.person) != person for start in self.decisions.starts.values()):
            del pool.last_started[person]
            if self.last_started_before[person] > -inf:
                pool.last_started[person] = self.last_started_before[person]

    def keep_room_for_victims(self, result: PreemptionResult) -> None:
        """For the work that the plan moves, and then for uncharged victims that fit elsewhere."""
        pool = self.pool
        new_indexes: dict[SharedGpu | None, int | None] = {None: None}  # the sharers of a GPU move to one GPU
        for victim in result.victims:
            nodes = result.destinations.get(victim.request.id)
            if not nodes:
                continue
            if victim.gpu not in new_indexes:
                new_indexes[victim.gpu] = pool.shared_gpus.index_for(victim.request.project, nodes[0])
            if victim.request.id in pool.running:
                pool.add_destination(victim, nodes, new_indexes[victim.gpu])
            else:
                pool.add_nomination(victim.request.id, nodes, (), new_indexes[victim.gpu])
        for victim in result.victims:
            stop = self.decisions.stops.get(victim.request.id)
            if not stop or stop.cause is not PreemptionCause.UNCHARGED or not may_be_moved(pool, victim, self.now):
                continue
            destination = find_placement(pool, victim.request, victim.size)
            if destination and all(pool.nodes[name].exists for name in destination):
                pool.add_destination(victim, destination)
                self.decisions.stops[victim.request.id] = replace(stop, cause=PreemptionCause.MOVE)


def _only_waits_for_victims(pool: PoolState, nomination: Nomination) -> bool:
    """A quick test for the usual case, in which a review would leave the nomination as it is."""
    request = nomination.request
    needed = nomination.size.per_worker
    if len(nomination.nodes) > 1 or nomination.gpu_index is not None or needed.extras:
        return False
    if not request.preemptible or pool.branches[request.project].limits:
        return False
    node = pool.nodes[nomination.nodes[0]]
    fits_nowhere = needed.gpus > max(node.free.gpus, pool.nodes.most_gpus)
    return fits_nowhere and node.admits(request) and min(node.free_later.amounts) >= 0


def _cause_of(
    victim: Allocation, result: PreemptionResult, preemptor: SchedulingRequest, *, is_owed: bool
) -> PreemptionCause:
    """`is_owed` says whether the preemptor fits its project's guarantee."""
    if victim.request.id in result.destinations:
        return PreemptionCause.MOVE
    if victim.request.id in result.backfill:
        return PreemptionCause.BACKFILL
    if is_owed and not victim.size.charge:
        return PreemptionCause.UNCHARGED
    if victim.request.project == preemptor.project:
        return PreemptionCause.PRIORITY
    return PreemptionCause.GUARANTEE if is_owed else PreemptionCause.SHARE
