"""How a part of a GPU gets in. Joining a GPU and opening one differ in their charge, so each has rights of its own.

It takes the first of these that works: room that is free, room that is coming free, the room of borrowers, and that of
its project's work of lower priority. At each step it joins or opens, whichever loses less work.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from quotas.scheduler.holds import HoldAccess, HoldRules
from quotas.scheduler.join_victims import plan_join
from quotas.scheduler.limits import fits_fixed_bounds, fits_guarantee_as_sharer, fits_quota_as_sharer
from quotas.scheduler.part_placement import GpuChoices, GpuPlace, JoinRule, choose_gpu, takes_held_room
from quotas.scheduler.preemption import PreemptionPlanner
from quotas.scheduler.preemption_plan import PreemptionPlan, lost_work
from quotas.scheduler.preemption_rights import PreemptionRights, widening_rights
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.shared_victims import with_single_sharers
from quotas.scheduler.state import PoolState
from quotas.scheduler.victims import PreemptionResult, VictimSearch
from quotas.scheduler.work import Nomination, SchedulingRequest
from turnwell.quantities import WHOLE_GPU


class PartPreemption(NamedTuple):
    result: PreemptionResult
    size: Size  # what the part adds where it is nominated


class PartAdmission:
    """One try for one request. It leaves the pool as it is."""

    def __init__(
        self,
        planner: PreemptionPlanner,
        hold_rules: HoldRules,
        request: SchedulingRequest,
        size: Size,
        *,
        only_guaranteed: bool,
        may_stop: bool,
    ) -> None:
        self.pool = planner.pool
        self.planner = planner
        self.hold_rules = hold_rules
        self.request = request
        self.size = size
        self.project = self.pool.branches[request.project]
        self.only_guaranteed = only_guaranteed
        self.may_stop = may_stop
        self.may_open = self._is_allowed(size) and fits_fixed_bounds(self.pool, request, size)
        self.is_waiting_for_victims = False  # until `min_runtime` has stopped protecting them

    def decide(self) -> GpuPlace | PartPreemption | None:
        """As with whole GPUs, the room of a firm hold that yields to the part is its last resort."""
        pool = self.pool
        place = self._place(self._joins_unheld_room, pool.holds.keys())
        if place:
            return place
        if not pool.holds:
            return self._preempt(self.planner, self._joins_unheld_room, frozenset(), frozenset())
        barred, last_resort = self.hold_rules.closed_holds(self.request, self.size)
        if last_resort or self.hold_rules.closed_holds(self.request, self.size.joining()).last_resort:
            closed = barred | last_resort
            backfill = frozenset() if self.request.often_preempted else self.hold_rules.own_backfill(last_resort)
            decision = self._place(self._joins_open_room, closed)
            found = decision or self._preempt(self.planner, self._joins_open_room, closed, backfill)
            if found:
                return found
            if pool.rules.min_runtime:
                later = PreemptionPlanner(pool, self.planner.now + pool.rules.min_runtime)
                self.is_waiting_for_victims = bool(self._preempt(later, self._joins_open_room, closed, backfill))
                if self.is_waiting_for_victims:
                    return None
        place = self._place(self._joins_as_last_resort, barred)
        return place or self._preempt(self.planner, self._joins_as_last_resort, barred, frozenset())

    def _is_allowed(self, size: Size) -> bool:
        """Whether the phase, and the holds on quota, let the part add that charge.

        A part that could open a GPU within the guarantee may also join one at a higher charge, which spares victims.
        """
        if self.only_guaranteed and not self.project.has_guarantee_for(min(size.charge, self.size.charge)):
            return False
        rules = self.hold_rules
        holds = rules.holds_on_quota(self.request, size) if self.pool.holds else ()
        return all(rules.access(hold, self.request, size) is not HoldAccess.BARRED for hold in holds)

    def _joins_unheld_room(self, gpu: SharedGpu, joining: Size) -> bool:
        return not takes_held_room(self.pool.nodes[gpu.node], self.request, joining) and self._is_allowed(joining)

    def _joins_open_room(self, gpu: SharedGpu, joining: Size) -> bool:
        return self._access_to(gpu, joining) in (HoldAccess.FREE, HoldAccess.BACKFILL)

    def _joins_as_last_resort(self, gpu: SharedGpu, joining: Size) -> bool:
        return self._access_to(gpu, joining) is not HoldAccess.BARRED

    def _access_to(self, gpu: SharedGpu, joining: Size) -> HoldAccess:
        node = self.pool.nodes[gpu.node]
        if not self._is_allowed(joining):
            return HoldAccess.BARRED
        if not node.hold or not takes_held_room(node, self.request, joining):
            return HoldAccess.FREE
        return self.hold_rules.access_to_gpu(node.hold, gpu, self.request, joining)

    def _place(self, rule: JoinRule, closed_holds: Iterable[int]) -> GpuPlace | None:
        open_holds = self.pool.holds.keys() - closed_holds if self.may_open else None
        return choose_gpu(GpuChoices(self.pool, self.request, self.size, rule, open_holds))

    def _preempt(
        self, planner: PreemptionPlanner, rule: JoinRule, closed_holds: frozenset[int], backfill: frozenset[int]
    ) -> PartPreemption | None:
        request = self.request
        if request.guest or not self.may_stop:
            return None
        if self.only_guaranteed and not self.project.has_guarantee_for(self.size.charge):
            return None  # nobody is stopped before it has had the chance to borrow a free GPU
        hold = self.pool.holds.get(request.id)
        if hold:
            backfill |= hold.backfilled

        def join(joining: Size, all_rights: Iterable[PreemptionRights]) -> PartPreemption | None:
            results = (plan_join(self.pool, planner.now, request, joining, rights, rule) for rights in all_rights)
            result = next(filter(None, results), None)
            return PartPreemption(replace(result, backfill=backfill), joining) if result else None

        def options(*, spares_own_work: bool) -> Iterator[PartPreemption | None]:
            for joining in self._ways_to_join:
                all_rights = widening_rights(self.pool, request, joining, backfill)
                stages = [rights for rights in all_rights if (rights.unprotected <= backfill) == spares_own_work]
                if not spares_own_work:
                    yield join(joining, stages)
                elif widest := join(joining, stages[-1:]):  # as a rule that fails, and then so would the narrower
                    yield join(joining, stages[:-1]) or widest
            if self.may_open:
                result = planner.plan(request, self.size, closed_holds, backfill, spares_own_work=spares_own_work)
                yield PartPreemption(result, self.size) if result else None

        without_victims = (join(joining, [PreemptionRights()]) for joining in self._ways_to_join)
        found = next(filter(None, without_victims), None)
        found = found or min(filter(None, options(spares_own_work=True)), key=self._loss, default=None)
        if not found and self.project.has_work_below(request.priority):
            found = min(filter(None, options(spares_own_work=False)), key=self._loss, default=None)
        if found and found.result.victims and self.may_open:
            return self._open_with_fewer_victims(planner, found.result, closed_holds) or found
        return found

    def _open_with_fewer_victims(
        self, planner: PreemptionPlanner, found: PreemptionResult, closed_holds: frozenset[int]
    ) -> PartPreemption | None:
        """It would rather borrow a GPU that is coming free, or for which only some of its project's victims must go."""
        request = self.request
        own = (victim.request.id for victim in found.victims if victim.request.project == request.project)
        rights = PreemptionRights(unprotected=frozenset(() if request.often_preempted else own))
        new_plan = partial(PreemptionPlan, self.pool, planner.now, request, self.size, rights)
        result = VictimSearch(new_plan(), planner.candidates, closed_holds).run()
        result = result and with_single_sharers(new_plan(), result)
        if not result or len(result.victims) == len(found.victims):
            return None
        return PartPreemption(replace(result, backfill=found.backfill), self.size)

    def _loss(self, option: PartPreemption) -> tuple[bool, float]:
        """Whether a project within its share loses work to the part, and how much work is lost."""
        victims = option.result.victims
        projects = {self.pool.branches.get(victim.request.project) for victim in victims if victim.size.charge}
        is_within_share = any(one and one is not self.project and one.load <= one.share for one in projects)
        return is_within_share, sum(lost_work(victim, self.planner.now) for victim in victims)

    @cached_property
    def _ways_to_join(self) -> list[Size]:
        """One for each charge that joining may add. That is 0, unless the sharers' CPU or memory adds up to more."""
        project = self.project
        if not project.shared_gpus:
            return []
        gpus: Iterable[SharedGpu] = project.shared_gpus
        if not project.has_work_below(self.request.priority):
            gpus = (gpu for gpu, _ in self.pool.shared_gpus.with_room_for(self.request.project, self.size))
        most = max((gpu.added_by(self.request, self.size).load for gpu in gpus if gpu.later.gpus), default=0)
        return [self.size.joining(charge) for charge in range(most + 1)]


def review_part_nomination(pool: PoolState, nomination: Nomination) -> tuple[bool, GpuPlace | None]:
    """For a nomination that is out of the pool's totals: whether it can still come true, and where it starts now."""
    request = nomination.request
    size = nomination.size
    project = pool.branches[request.project]
    node = pool.nodes[nomination.nodes[0]]
    assert nomination.gpu_index is not None
    gpu = pool.shared_gpus.at(request.project, node.name, nomination.gpu_index)
    added = gpu.added_by(request, size)
    joining = size.joining(added.load)
    needed_later = joining if gpu.later.gpus else size
    if not fits_guarantee_as_sharer(project, request, added) or project.would_pass_limit(added.load):
        return False, None
    if gpu.later.gpus + size.gpu_part > WHOLE_GPU:
        return False, None
    if not (node.admits(request) and needed_later.per_worker.fits_in(node.free_later)):
        return False, None
    needed_now = joining if gpu.sharers else size
    is_free = gpu.now.gpus + size.gpu_part <= WHOLE_GPU and needed_now.per_worker.fits_in(node.free)
    if is_free and fits_quota_as_sharer(project, request, added):
        return True, GpuPlace(node.name, _lowest_index_for(pool, gpu), needed_later)
    return True, choose_gpu(GpuChoices(pool, request, size))


def _lowest_index_for(pool: PoolState, gpu: SharedGpu) -> int:
    """A GPU that was kept while its victims still had their index takes a lower one as it opens, with its nominees."""
    if gpu.sharers:
        return gpu.index
    lowest = pool.shared_gpus.index_for(gpu.project, gpu.node)
    nominees = [one for one in pool.nominations.values() if (one.nodes, one.gpu_index) == ((gpu.node,), gpu.index)]
    awaits_moved_work = gpu.later.gpus > sum(nominee.size.gpu_part for nominee in nominees)
    if lowest >= gpu.index or awaits_moved_work:
        return gpu.index
    for nominee in nominees:
        pool.drop_nomination(nominee.request.id)
        pool.add_nomination(nominee.request.id, nominee.nodes, nominee.backfilled_holds, lowest)
    return lowest
