"""Which nodes are held for a gang in a pool with a topology."""

from collections import Counter
from typing import NamedTuple

from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import Domain, workers_held
from quotas.scheduler.work import SchedulingRequest


class HoldSlot(NamedTuple):
    """Room for one worker that a hold could keep. The least is the likeliest to come free."""

    clears_at: float
    missing: int  # of the pool's units, for this worker and those before it on the node
    is_new: bool  # the hold does not have the node yet
    allocations: int
    node_number: int
    node: str


def choose_held_nodes(pool: PoolState, request: SchedulingRequest, size: Size, slots: list[HoldSlot]) -> list[str]:
    """`slots` is sorted. The result is empty if no domain has enough.

    Without `within`, few domains only break ties. A hold that stayed in one rack could wait there for ever, for work
    that does not end, while nodes in other racks come free.
    """
    within = request.wanted.within
    if within:
        slots = _slots_of_best_domain(pool, request, size, slots)
        if not slots:
            return []
    soonest = [slot.node for slot in slots[: size.workers]]
    last = slots[size.workers - 1][:2]
    sooner = [pool.nodes[slot.node] for slot in slots if slot[:2] < last]
    tied = Counter(pool.nodes[slot.node] for slot in slots if slot[:2] == last)
    nearest = choose_nodes(pool.topology, tied, size.workers - len(sooner), beside=sooner) or []
    return min(soonest, [node.name for node in sooner + nearest], key=pool.topology.span)


def _slots_of_best_domain(
    pool: PoolState, request: SchedulingRequest, size: Size, slots: list[HoldSlot]
) -> list[HoldSlot]:
    by_domain: dict[Domain, list[HoldSlot]] = {}
    for slot in slots:
        domain = pool.topology.domain_of(pool.nodes[slot.node], request.wanted.within)
        if domain:
            by_domain.setdefault(domain, []).append(slot)

    def holds_gang(nodes: list[NodeState]) -> bool:
        return workers_held((node.offered for node in nodes if node.admits(request)), size) >= size.workers

    def promise(domain: Domain) -> tuple[float, ...]:
        best = by_domain[domain][: size.workers]
        return (
            best[-1].clears_at,
            sum(slot.missing for slot in best),
            sum(slot.is_new for slot in best),
            sum(slot.allocations for slot in best),
            domain.number,
        )

    fitting = [domain for domain, own in by_domain.items() if len(own) >= size.workers and holds_gang(domain.nodes)]
    return by_domain[min(fitting, key=promise)] if fitting else []
