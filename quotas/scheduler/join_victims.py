"""Chooses the victims for a part that joins a GPU of its project: sharers of that GPU, and whoever has its CPU."""

from collections.abc import Iterator
from math import inf

from quotas.scheduler.limits import fits_guarantee_as_sharer
from quotas.scheduler.part_placement import JoinRule
from quotas.scheduler.preemption_plan import PreemptionPlan, lost_work
from quotas.scheduler.preemption_rights import PreemptionRights
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.shared_gpus import SharedGpu, as_sharer
from quotas.scheduler.shared_victims import with_single_sharers
from quotas.scheduler.state import PoolState
from quotas.scheduler.victims import PreemptionResult, clear_quota, in_stopping_order
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import WHOLE_GPU


def plan_join(
    pool: PoolState, now: float, request: SchedulingRequest, joining: Size, rights: PreemptionRights, rule: JoinRule
) -> PreemptionResult | None:
    """On the GPU where least work is lost. The part may add no more to the load than `joining` is charged."""
    project = pool.branches[request.project]
    best = None
    best_cost = inf
    for least_cost, gpu in _gpus_to_try(pool, now, request, joining, rights):
        if least_cost >= best_cost:
            break
        node = pool.nodes[gpu.node]
        if not (node.exists and node.admits(request) and rule(gpu, joining)):
            continue
        if not fits_guarantee_as_sharer(project, request, gpu.added_by(request, joining)):
            continue
        plan = PreemptionPlan(pool, now, request, joining, rights, joined=gpu)
        result = _JoinSearch(plan, gpu).run()
        cost = sum(map(plan.cost, plan.victims.values()))
        if result and cost < best_cost:
            best = result
            best_cost = cost
    return best and with_single_sharers(PreemptionPlan(pool, now, request, joining, rights), best)


def _gpus_to_try(
    pool: PoolState, now: float, request: SchedulingRequest, joining: Size, rights: PreemptionRights
) -> Iterator[tuple[float, SharedGpu]]:
    """With the least that room on each could cost, the cheapest first."""
    may_stop_any = rights.reaches or rights.unprotected
    for gpu, node in pool.shared_gpus.with_room_for(request.project, joining):
        has_uncharged = rights.takes_uncharged and not pool.uncharged_work.keys().isdisjoint(node.allocations)
        if may_stop_any or has_uncharged or joining.per_worker.fits_in(node.free_later):
            yield 0, gpu
    least_costs: dict[SharedGpu, float] = {}
    own_work = pool.branches[request.project].preemptible
    for key in rights.unprotected & own_work.keys():
        full = own_work[key].gpu
        if full and full.node in pool.nodes and full.later.gpus + joining.gpu_part > WHOLE_GPU:
            least_costs[full] = min(lost_work(own_work[key], now), least_costs.get(full, inf))
    for gpu in sorted(least_costs, key=lambda gpu: (least_costs[gpu], pool.nodes[gpu.node].number, gpu.index)):
        yield least_costs[gpu], gpu


class _JoinSearch:
    def __init__(self, plan: PreemptionPlan, gpu: SharedGpu) -> None:
        self.plan = plan
        self.gpu = gpu
        self.node = plan.pool.nodes[gpu.node]

    def run(self) -> PreemptionResult | None:
        plan = self.plan
        if not (self._clear_gpu() and self._clear_node()):
            return None
        clear_quota(plan)
        if not plan.is_within_bounds():
            return None
        for victim in sorted(plan.victims.values(), key=lambda victim: (-plan.cost(victim), victim.request.id)):
            plan.count_victim(victim, -1)
            if not (self._has_room() and plan.is_within_bounds()):
                plan.count_victim(victim, 1)
        if not plan.is_within_growth():
            return None
        return PreemptionResult((self.node.name,), in_stopping_order(plan), gpu_index=self.gpu.index)

    def _clear_gpu(self) -> bool:
        if self._fits_gpu():
            return True
        plan = self.plan
        ranked = plan.rank_candidates(self.gpu.sharers.values())
        parts = [sharer.size.gpu_part for _, sharer in ranked]
        cheapest = plan.cheapest_subset(
            ranked,
            kinds=[sharer.size for _, sharer in ranked],
            is_enough=self._fits_gpu,
            could_be_enough=lambda index: self._sharers_after().gpus - sum(parts[index:]) <= WHOLE_GPU,
        )
        return cheapest is not None and all(map(plan.try_add_victim, cheapest.victims))

    def _clear_node(self) -> bool:
        cheapest = self.plan.cheapest_victims_on(self.node, self.plan.size.per_worker)
        return cheapest is not None and all(map(self.plan.try_add_victim, cheapest.victims))

    def _has_room(self) -> bool:
        return self._fits_gpu() and self.plan.size.per_worker.fits_in(self.plan.room_on(self.node))

    def _fits_gpu(self) -> bool:
        sharers = self._sharers_after()
        growth = self.gpu.shapes.charge_for_sharers(sharers) - self.gpu.charges.load
        return sharers.gpus <= WHOLE_GPU and growth <= self.plan.size.charge

    def _sharers_after(self) -> Resources:
        """The sum on the GPU once the victims so far have gone, and the part has come."""
        victims = (sharer for key, sharer in self.gpu.sharers.items() if key in self.plan.victims)
        return self.gpu.later_without(victims) + as_sharer(self.plan.size)
