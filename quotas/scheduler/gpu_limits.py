"""Whether a pool has the GPU memory that a request names, and which of its nodes do."""

from quotas.scheduler.gpu_memory import format_gpu_memory, has_memory, part_with_memory
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import NEW_NODE
from turnwell.quantities import WHOLE_GPU, as_gpus, format_count, format_memory, format_memory_rounded


def nodes_short_of_memory(pool: PoolState, wanted: ResourceRequest) -> frozenset[str]:
    """For a request's `avoid`."""
    needed = wanted.gpu_memory
    if not needed or pool.shapes.slice_for(wanted):
        return frozenset()
    enough = {size for size in pool.shapes.gpu_memories if has_memory(size, needed, _named_part(pool, wanted))}
    short = [node for node in pool.nodes.values() if node.capacity.gpus and node.gpu_memory not in enough]
    # Kubernetes binds a pod that waits for a new node wherever there is room first, which could be one of these.
    return frozenset([NEW_NODE, *(node.name for node in short if node.exists)] if short else [])


def lack_of_gpu_memory(pool: PoolState, wanted: ResourceRequest) -> str:
    """Why the pool could never give the request its GPU memory, with what would work. A slice is chosen to have it."""
    needed = wanted.gpu_memory
    if not needed or pool.shapes.slice_for(wanted):
        return ""
    if not pool.shapes.gpu_memories:
        return (
            f"Pool {pool.name} does not say how much memory its GPUs have. Ask for a number of GPUs instead, or have "
            "an administrator set the pool's GPU memory."
        )
    largest = pool.shapes.gpu_memories[-1]
    offer = f"GPUs in {pool.name} have at most {format_gpu_memory(largest)} of memory"
    if not has_memory(largest, needed):
        return f"{offer}, not {format_memory(needed)}. Ask for that or less."
    if not has_memory(largest, needed, _named_part(pool, wanted)):
        given = format_memory_rounded(largest * wanted.gpu_part // WHOLE_GPU)
        enough = as_gpus(part_with_memory(largest, needed))
        return (
            f"In {pool.name}, {as_gpus(wanted.gpu_part)} of a GPU has at most {given} of memory, not "
            f"{format_memory(needed)}. Ask for {enough}, or leave out `resources.gpus`."
        )
    short = nodes_short_of_memory(pool, wanted)
    if not short:
        return ""
    worker = pool.shapes.size(wanted).per_worker
    hosts = (node for node in pool.nodes.values() if (node.name if node.exists else NEW_NODE) not in short)
    most_workers = sum(worker.copies_in(node.capacity) for node in hosts)
    if most_workers >= wanted.workers:
        return ""
    return (
        f"The nodes in {pool.name} with that much GPU memory hold {format_count(most_workers, 'worker')} of this size, "
        f"not {wanted.workers}. Ask for less GPU memory, or for fewer or smaller workers."
    )


def _named_part(pool: PoolState, wanted: ResourceRequest) -> int:
    """In a pool with slices, a request that gets no slice gets a whole GPU."""
    return WHOLE_GPU if pool.shapes.slices else wanted.gpu_part
