"""Why a part cannot join a GPU of its project. `reasons.py` goes on to say why it gets no free GPU either."""

from quotas.scheduler.limits import fits_guarantee_as_sharer, fits_quota_as_sharer
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import as_gpus


def cannot_join_reason(pool: PoolState, request: SchedulingRequest, size: Size) -> str:
    project = pool.branches[request.project]
    part = as_gpus(size.gpu_part)
    gpus = [gpu for gpu in project.shared_gpus if gpu.later.gpus]
    if not gpus:
        return f"{project.name} shares no GPU yet, so its {part} needs a free one."
    with_room = [gpu for gpu in gpus if gpu.left >= size.gpu_part]
    if not with_room:
        most = as_gpus(max(0, *(gpu.left for gpu in gpus)))
        if len(gpus) == 1:
            room = f"The GPU that {project.name} shares has {most} free"
        else:
            room = f"The {len(gpus)} GPUs that {project.name} shares have at most {most} free"
        return f"{room}; this needs {part}, so it waits for room there or for another GPU."

    beside = size.joining().per_worker
    usable = [gpu for gpu in with_room if gpu.node in pool.nodes and pool.nodes[gpu.node].admits(request)]
    fitting = [gpu.added_by(request, size) for gpu in usable if beside.fits_in(pool.nodes[gpu.node].room)]
    if not usable:
        obstacle = "it may not use that node now"
    elif not fitting:
        obstacle = f"that node does not have {beside} free"
    elif not any(fits_guarantee_as_sharer(project, request, added) for added in fitting):
        obstacle = "that GPU would then count against the guarantee, as this cannot be preempted"
    elif any(fits_quota_as_sharer(project, request, added) for added in fitting):
        obstacle = "that is held or kept for other work"
    elif all(added.used or added.load for added in fitting):
        obstacle = "its sharers' CPU and memory would then count as a further GPU"
    else:
        obstacle = "nothing joins it while more is in use than a limit allows"
    room = f"A GPU that {project.name} shares has room for its {part}"
    return f"{room}, but {obstacle}. So it waits for that or for another GPU."
