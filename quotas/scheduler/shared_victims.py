"""A search for victims sees the sharers of a GPU as one allocation. This turns them back into single victims."""

from collections import defaultdict
from dataclasses import replace

from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shared_gpus import as_one_allocation
from quotas.scheduler.victims import PreemptionResult, in_stopping_order
from quotas.scheduler.work import Allocation


def with_single_sharers(empty: PreemptionPlan, result: PreemptionResult) -> PreemptionResult:
    """Where only their CPU or memory is needed, as many of a GPU's sharers as possible are reprieved."""
    moved = [victim for victim in result.victims if victim.request.id in result.destinations]
    stopped = [victim for victim in result.victims if victim.request.id not in result.destinations]
    needs = defaultdict[str, Resources](lambda: NOTHING)  # by node, of the room that is left once the stopped have gone
    for name, needed in empty.size.members(result.nodes):
        needs[name] += needed
    for work in moved:
        for name, needed in work.size.members(result.destinations[work.request.id]):
            needs[name] += needed
        for name, freed in work.size.members(work.nodes):
            needs[name] -= freed
    for victim in stopped:
        empty.count_victim(victim, 1)
    for victim in stopped:
        if len(victim.sharers) > 1:
            _reprieve_sharers(empty, victim, needs[victim.nodes[0]])
    victims = [sharer for work in (*in_stopping_order(empty), *moved) for sharer in work.sharers or [work]]
    destinations = {
        sharer.request.id: result.destinations[work.request.id] for work in moved for sharer in work.sharers or [work]
    }
    return replace(result, victims=victims, destinations=destinations)


def _reprieve_sharers(plan: PreemptionPlan, together: Allocation, needed: Resources) -> None:
    node = plan.pool.nodes.get(together.nodes[0])
    for spared in sorted(together.sharers, key=lambda sharer: (-plan.cost(sharer), sharer.request.id)):
        rest = [sharer for sharer in together.sharers if sharer is not spared]
        if not rest:
            return
        fewer = as_one_allocation(rest)
        plan.count_victim(together, -1)
        plan.count_victim(fewer, 1)
        has_room = not node or needed.fits_in(plan.room_on(node))
        if has_room and plan.is_within_bounds() and plan.is_within_growth():
            together = fewer
        else:
            plan.count_victim(fewer, -1)
            plan.count_victim(together, 1)
