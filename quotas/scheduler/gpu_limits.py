"""Whether a pool has the kind of GPU that a request names, and which of its nodes do."""

from quotas.scheduler.gpu_memory import format_gpu_memory, has_memory, nominal_memory
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import NEW_NODE
from turnwell.quantities import WHOLE_GPU, as_gpus, format_count, format_memory


def gpu_mismatch(pool: PoolState, wanted: ResourceRequest) -> tuple[str, str] | None:
    """The field of the workload file that the pool's GPUs cannot satisfy, and why."""
    shapes = pool.shapes
    if not shapes.has_gpus:
        return None  # The count of GPUs is what is wrong.
    if wanted.gpu_part < WHOLE_GPU and not shapes.shares_gpus:
        return "resources.gpus", f"Pool {pool.name} does not share GPUs. Ask for a whole one."
    reason = wanted.gpu_memory and _lack_of_memory(pool, wanted, wanted.gpu_memory)
    return ("resources.gpu_memory", reason) if reason else None


def nodes_short_of_memory(pool: PoolState, wanted: ResourceRequest) -> frozenset[str]:
    """For a request's `avoid`."""
    needed = wanted.gpu_memory
    if not needed:
        return frozenset()
    enough = {size for size in pool.shapes.gpu_memories if has_memory(size, needed, wanted.gpu_part)}
    return frozenset(
        node.name if node.exists else NEW_NODE
        for node in pool.nodes.values()
        if node.capacity.gpus and node.gpu_memory not in enough
    )


def _lack_of_memory(pool: PoolState, wanted: ResourceRequest, needed: int) -> str:
    if not pool.shapes.gpu_memories:
        return (
            f"Pool {pool.name} does not say how much memory its GPUs have. Ask for a number of GPUs instead, or have "
            "an administrator set the pool's `gpu_memory`."
        )
    largest = pool.shapes.gpu_memories[-1]
    offer = f"GPUs in {pool.name} have at most {format_gpu_memory(largest)} of memory"
    if not has_memory(largest, needed):
        return f"{offer}, not {format_memory(needed)}. Ask for that or less."
    if not has_memory(largest, needed, wanted.gpu_part):
        enough = as_gpus(-(-needed * WHOLE_GPU // nominal_memory(largest)))
        return (
            f"{offer}, so {as_gpus(wanted.gpu_part)} of one has less than {format_memory(needed)}. "
            f"Ask for {enough}, or leave out `gpus`."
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
