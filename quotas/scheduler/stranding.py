"""Ranks the places for one worker by how much more GPU it would leave stranded there, in hundredths."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from quotas.scheduler.mix import StrandingMeasure
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import WHOLE_GPU

MAX_COMPARED = 64  # places, so that a placement costs no more in a large pool
_WHOLE_NODE_WEIGHT = 0.3
_DIGITS = 3  # of a cost. Places that differ by less are equal, and the fuller one comes first.


def least_stranding_first(pool: PoolState, request: SchedulingRequest, size: Size) -> Iterable[NodeState]:
    """The nodes that have room for a worker. For a request that needs only one, a node may come twice."""
    fullest_first = pool.nodes.with_room_for(size.per_worker)
    if size.workers > 1 or size.launcher or pool.shapes.slices:
        return fullest_first
    measure = pool.mix.measure()
    if not measure:
        return fullest_first
    gpus = size.per_worker.gpus
    gap = WHOLE_GPU - size.gpu_part  # that it leaves on a GPU that it is the first to share

    def cost_on(node: NodeState) -> float:
        usable_taken = gpus * size.gpu_part + measure.in_gap[gap]
        return round(_added_shortage(measure, node, size, usable_taken) + _whole_node_cost(pool, node, gpus), _DIGITS)

    compared = islice(pool.nodes.one_of_each_room(size.per_worker, request), MAX_COMPARED)
    return chain(sorted(compared, key=cost_on), fullest_first)


def least_stranding_gpu(pool: PoolState, size: Size, gpus: Sequence[SharedGpu]) -> SharedGpu:
    """The one of those shared GPUs that a part should join. In a tie it is the first."""
    measure = pool.mix.measure() if len(gpus) > 1 else None
    if not measure:
        return gpus[0]

    def cost_of(gpu: SharedGpu) -> float:
        in_gap = measure.in_gap[gpu.left - size.gpu_part] - measure.in_gap[gpu.left]
        return round(in_gap + _added_shortage(measure, pool.nodes[gpu.node], size, size.gpu_part + in_gap), _DIGITS)

    return min(gpus, key=cost_of)


def _added_shortage(measure: StrandingMeasure, node: NodeState, size: Size, usable_taken: float) -> float:
    """`usable_taken` is the GPU that the worker takes, with what it makes too small to use."""
    gpus, cpu, memory, _ = node.room
    usable: float = max(gpus, 0) * WHOLE_GPU
    for gpu in node.shared_gpus:
        gap = max(gpu.left, 0)
        usable += gap - measure.in_gap[gap]
    _, cpu_taken, memory_taken, _ = size.per_worker
    after = measure.by_shortage(usable - usable_taken, cpu - cpu_taken, memory - memory_taken)
    return after - measure.by_shortage(usable, cpu, memory)


def _whole_node_cost(pool: PoolState, node: NodeState, gpus: int) -> float:
    """Large work may come although the mix has none. So a free node counts for more, the fewer such there are."""
    free = node.room.gpus
    if free <= 0 or free < node.capacity.gpus or (node.allocations and not gpus):
        return 0
    return _WHOLE_NODE_WEIGHT * free * WHOLE_GPU / pool.nodes.count_with_gpus(free)
