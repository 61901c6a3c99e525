"""A search for victims sees the sharers of a GPU as one allocation. This turns them back into single victims."""

from collections import defaultdict
from dataclasses import replace

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.victims import PreemptionResult, in_stopping_order, reprieve_sharers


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

    def has_room(node: NodeState) -> bool:
        return needs[node.name].fits_in(empty.room_on(node))

    for victim in stopped:
        reprieve_sharers(empty, victim, has_room)
    victims = [sharer for work in (*in_stopping_order(empty), *moved) for sharer in work.sharers or [work]]
    destinations = {
        sharer.request.id: result.destinations[work.request.id] for work in moved for sharer in work.sharers or [work]
    }
    return replace(result, victims=victims, destinations=destinations)
