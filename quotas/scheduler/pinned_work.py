"""Work that is charged nothing and cannot be preempted is *pinned*: nothing can get it out of the way of GPU work.

So it may take only a node's spare CPU and memory: what is left when all the node's GPUs run work of the default size.
"""

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest


def is_pinned(request: SchedulingRequest, size: Size) -> bool:
    return not request.preemptible and not size.is_charged


def needs_spare_room(pool: PoolState, request: SchedulingRequest, size: Size) -> bool:
    """Where no node has even the default size to spare, work of that size is let off, or no workspace could start."""
    if not is_pinned(request, size):
        return False
    return pool.has_spare_room or not pool.shapes.is_small(size)


def spare_room(pool: PoolState, node: NodeState) -> Resources:
    """What more pinned work may take of the node: it strands no GPU now, and none once the work beside it has ended."""
    room = node.free_later + node.kept_for_uncharged  # Uncharged work gives way when the GPUs are needed.
    for allocation in node.allocations.values():
        if allocation.request.id in pool.uncharged_work:
            room += allocation.size.on_node(allocation.nodes, node.name)
    return pool.shapes.spare_in(room).at_most(pool.shapes.spare_in(node.offered) - node.pinned)
