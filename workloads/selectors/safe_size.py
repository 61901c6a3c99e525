"""The size at which other projects could not preempt a workload: what its project's guarantee leaves for it."""

from bisect import bisect_right
from typing import NamedTuple

from django.db.models import Sum

from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.sizing import NodeShapes
from quotas.selectors.pool_state import empty_pool_state
from turnwell.quantities import format_count
from workloads.models import Workload
from workloads.models.attempts import QUOTA_TAKEN, shared_gpu_of
from workloads.models.queue import ReservationKind


class SafeSize(NamedTuple):
    workers: int  # 0 if no size is safe
    gpus: int  # for each worker
    advice: str


def safe_size_for(workload: Workload) -> SafeSize:
    """For a workload that does not run, in the pool where it last did."""
    pool = workload.pool
    project_name = workload.project.name
    state = empty_pool_state(pool)
    state.update_guarantees()
    shapes = state.shapes
    charge = shapes.size(workload.wanted).charge
    if not charge:
        advice = "It is charged nothing, so no guarantee covers it, and it gives way to guaranteed work."
        return SafeSize(0, 0, f"{advice} Run it in a pool without GPUs or, if it is small, as not preemptible.")

    project = state.branches.get(workload.project_id)
    if not project or not project.guaranteed:
        advice = f"No size is safe, because {project_name} is guaranteed nothing in {pool.name}."
        return SafeSize(0, 0, f"{advice} Ask an administrator of the project to request quota, or use another pool.")

    left = max(0, project.guaranteed - project.unmanaged - _charge_of_other_work(workload, shapes))
    guarantee = f"The guarantee of {project_name} in {pool.name} leaves {shapes.counted(left)} for it"
    if left >= charge:
        advice = f"{guarantee}, which is enough unless other work of {project_name} takes that."
        advice += " Raise its priority, or run it again as not preemptible."
        return SafeSize(workload.workers, workload.gpus, advice)

    smaller = _largest_request_within(left, workload.wanted, shapes)
    if not smaller:
        taken = shapes.shown(project.guaranteed - left)
        advice = f"No size is safe, because other work of {project_name} takes {taken} of its "
        advice += f"{shapes.shown(project.guaranteed)} guaranteed {pool.name} {shapes.unit}s."
        return SafeSize(0, 0, f"{advice} Pause that work, or ask an administrator of the project to request quota.")
    size = _describe_request(smaller, workload.wanted, shapes)
    advice = f"{guarantee}, so {size} would be safe from other projects. Run it again at that size."
    return SafeSize(smaller.workers, smaller.gpus, advice)


def _charge_of_other_work(workload: Workload, shapes: NodeShapes) -> int:
    """What its project runs in the pool, and what is about to start there."""
    running = workload.pool.attempts.filter(project=workload.project_id, ended_at=None, outcome="")
    nominations = workload.pool.queue.filter(
        workload__project=workload.project_id, reservation_kind=ReservationKind.CLAIM
    )
    nominated = [entry.workload for entry in nominations.exclude(workload=workload).select_related("workload")]
    unshared = running.filter(gpu_index=None).aggregate(total=Sum(QUOTA_TAKEN, default=0.0))["total"]
    sharers = running.exclude(gpu_index=None).order_by("charge").values_list("nodes", "gpu_index", "charge")
    shared = {shared_gpu_of(nodes, gpu_index or 0): charge for nodes, gpu_index, charge in sharers}
    running_charge: int = round(unshared * shapes.scale) + sum(shared.values())
    return running_charge + sum(shapes.size(other.wanted).charge for other in nominated)


def _largest_request_within(left: int, wanted: ResourceRequest, shapes: NodeShapes) -> ResourceRequest | None:
    """Fewer workers of the same size or, if not even one fits, one smaller worker."""
    counts = range(1, wanted.workers)
    workers = bisect_right(counts, left, key=lambda count: shapes.size(wanted._replace(workers=count)).charge)
    if workers:
        return wanted._replace(workers=workers)
    if left < shapes.scale:
        return None
    if not shapes.has_gpus:
        return ResourceRequest(cpu=1000 * left)
    return ResourceRequest(gpus=min(left // shapes.scale, wanted.gpus))


def _describe_request(request: ResourceRequest, original: ResourceRequest, shapes: NodeShapes) -> str:
    units = shapes.units_in(shapes.size(request).per_worker) if request.gpus or request.cpu else 0
    text = format_count(request.workers, "worker")
    if units:
        text += f" with {shapes.counted(units)}{' each' if request.workers > 1 else ''}"
    if shapes.has_gpus and (request.cpu, request.memory) != (original.cpu, original.memory):
        text += " and the default CPU and memory" if units else " with the default CPU and memory"
    return text
