"""Ranks the places for one worker by how much more GPU it would leave stranded there, in hundredths."""

from collections.abc import Iterable
from heapq import nsmallest
from itertools import chain, islice

from quotas.scheduler.mix import StrandingMeasure
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Size
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import WHOLE_GPU

_MAX_COMPARED = 64  # places, so that a placement costs no more in a large pool
_WHOLE_NODE_WEIGHT = 0.3
_DIGITS = 3  # of a cost. Places that differ by less are equal, and the fuller one comes first.


def least_stranding_first(pool: PoolState, request: SchedulingRequest, size: Size) -> Iterable[NodeState]:
    """The nodes that have room for a worker. For a request that needs only one, a node may come twice."""
    fullest_first = pool.nodes.with_room_for(size.per_worker)
    if size.workers > 1 or size.launcher or pool.shapes.slices:
        return fullest_first
    measure = pool.mix.measure_for(size)
    if not measure:
        return fullest_first
    gpus = size.per_worker.gpus
    gap = WHOLE_GPU - size.gpu_part  # that it leaves on a GPU that it is the first to share

    def cost_on(node: NodeState) -> float:
        usable_taken = gpus * size.gpu_part + measure.in_gap[gap]
        return round(_added_shortage(measure, node, size, usable_taken) + _whole_node_cost(pool, node, gpus), _DIGITS)

    compared = islice(pool.nodes.one_of_each_room(size.per_worker, request), _MAX_COMPARED)
    return chain(sorted(compared, key=cost_on), fullest_first)


def least_stranding_gpu(pool: PoolState, size: Size, gpus: Iterable[SharedGpu]) -> SharedGpu | None:
    """The one of those shared GPUs that a part should join."""
    measure = pool.mix.measure_for(size)
    if not measure:
        return min(gpus, key=lambda gpu: (gpu.left, gpu.node.number, gpu.index), default=None)

    def added_in_gap(gpu: SharedGpu) -> float:
        return measure.in_gap[gpu.left - size.gpu_part] - measure.in_gap[gpu.left]

    def cost_of(gpu: SharedGpu) -> tuple[float, int]:
        in_gap = added_in_gap(gpu)
        return round(in_gap + _added_shortage(measure, gpu.node, size, size.gpu_part + in_gap), _DIGITS), gpu.left

    compared = nsmallest(_MAX_COMPARED, gpus, key=lambda gpu: (added_in_gap(gpu), gpu.node.number, gpu.index))
    return min(compared, key=cost_of, default=None)


def _added_shortage(measure: StrandingMeasure, node: NodeState, size: Size, usable_taken: float) -> float:
    """`usable_taken` is the GPU that the worker takes, with what it makes too small to use."""
    gpus, cpu, memory, _ = node.room
    usable: float = max(gpus, 0) * WHOLE_GPU
    for gpu in node.shared_gpus.values():
        usable += gpu.left - measure.in_gap[gpu.left]
    _, cpu_taken, memory_taken, _ = size.per_worker
    after = measure.by_shortage(usable - usable_taken, cpu - cpu_taken, memory - memory_taken)
    return after - measure.by_shortage(usable, cpu, memory)


def _whole_node_cost(pool: PoolState, node: NodeState, gpus: int) -> float:
    """Large work may come although the mix has none. So a free node counts for more, the fewer such there are."""
    free = node.room.gpus
    if free <= 0 or free < node.capacity.gpus or (node.allocations and not gpus):
        return 0
    return _WHOLE_NODE_WEIGHT * free * WHOLE_GPU / pool.nodes.count_with_gpus(free)
