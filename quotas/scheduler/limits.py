"""Whether quota allows a request to start now, and whether the pool could ever run it."""

from dataclasses import dataclass

from quotas.scheduler.domain_reasons import never_within_reason
from quotas.scheduler.extras import DISK, amount_of, extras_fit, format_extra, is_device_extra
from quotas.scheduler.gpu_limits import lack_of_gpu_memory
from quotas.scheduler.pinned_work import is_pinned
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.shared_gpus import Charges
from quotas.scheduler.slice_sizing import SlicedShapes
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import as_gpus, format_count, format_cpu, format_memory_rounded

MUST_FIT_GUARANTEE = "Work that cannot be preempted must fit the guarantee."
MUST_STRAND_NO_GPU = "Work without GPUs that cannot be preempted may take only the CPU and memory that no GPU needs."


@dataclass(frozen=True, slots=True)
class Unschedulable:
    field: str  # of the workload file
    reason: str


def fits_limits(project: QuotaTreeNode, size: Size) -> bool:
    """Work that is still stopping counts against a limit, and so does nominated work."""
    if not (size.charge and project.limits):
        return True
    return all(max(branch.used, branch.load) + size.charge <= limit for branch, limit in project.limits)


def fits_fixed_bounds(pool: PoolState, request: SchedulingRequest, size: Size) -> bool:
    """Checks the bounds that preemption cannot help with: on uncharged work, and on work that is not preemptible."""
    project = pool.branches[request.project]
    if not size.charge:
        return not pool.shapes.sizes or (project.uncharged + size.total.without_extras).fits_in(pool.uncharged_cap)
    if request.preemptible:
        return True
    return all(branch.unpreemptible + size.charge <= branch.guaranteed for branch in project.chain)


def fits_quota_as_sharer(project: QuotaTreeNode, request: SchedulingRequest, added: Charges) -> bool:
    """A part that adds nothing starts at a limit, but not beyond one, where a stream of parts could stay for ever."""
    if any(max(branch.used + added.used, branch.load + added.load) > limit for branch, limit in project.limits):
        return False
    return fits_guarantee_as_sharer(project, request, added)


def fits_guarantee_as_sharer(project: QuotaTreeNode, request: SchedulingRequest, added: Charges) -> bool:
    """A shared GPU must fit the guarantee if any of its sharers cannot be preempted."""
    if request.preemptible:
        return True
    return all(branch.unpreemptible + added.unpreemptible <= branch.guaranteed for branch in project.chain)


def over_quota_reason(pool: PoolState, request: SchedulingRequest, size: Size) -> str | None:
    """Why quota keeps the request from starting now."""
    project = pool.branches[request.project]
    if not size.charge:
        if fits_fixed_bounds(pool, request, size):
            return None
        return (
            f"{project.name} holds {project.uncharged} in work without GPUs, and {pool.name} allows a project "
            f"{pool.uncharged_cap}; this needs {size.total.without_extras}."
        )
    units = f"{pool.name} {pool.shapes.unit}s"
    shown = pool.shapes.shown
    for branch in project.chain:
        used = max(branch.used, branch.load)
        if branch.limit is not None and used + size.charge > branch.limit:
            use = f"{branch.name} uses {shown(used)} of its limit of {shown(branch.limit)} {units}"
            return f"{use}; {_describe_charge(pool, size)}."
        if not request.preemptible and branch.unpreemptible + size.charge > branch.guaranteed:
            reason = (
                f"{MUST_FIT_GUARANTEE} {branch.name} has {shown(branch.unpreemptible)} of its "
                f"{shown(branch.guaranteed)} guaranteed {units} in such work; {_describe_charge(pool, size)}."
            )
            if branch.guaranteed < branch.promised:
                reason += f" The pool is short of {pool.shapes.unit}s, so that is down from {shown(branch.promised)}."
            return reason
    return None


def unschedulable_reason(pool: PoolState, request: SchedulingRequest) -> Unschedulable | None:
    """Why the request could not start even in an empty pool, with what would work."""
    project = pool.branches.get(request.project)
    if not project:
        return Unschedulable("pool", f"The project has no quota in pool {pool.name}. An administrator can give it one.")
    size = pool.shapes.size(request.wanted)
    return (
        _unschedulable_by_slices(pool, request)
        or _unschedulable_as_part(pool, size)
        or _unschedulable_by_size(pool, size)
        or _unschedulable_by_gpu_memory(pool, request)
        or unschedulable_by_quota(pool, project, request, size)
        or _unschedulable_as_pinned(pool, request, size)
        or _unschedulable_by_topology(pool, request, size)
    )


def unschedulable_by_quota(
    pool: PoolState, project: QuotaTreeNode, request: SchedulingRequest, size: Size
) -> Unschedulable | None:
    if not size.charge:
        if pool.shapes.sizes and not size.total.without_extras.fits_in(pool.uncharged_cap):
            reason = f"{pool.name} allows a project {pool.uncharged_cap} in work without GPUs."
            return Unschedulable("resources", reason)
        return None
    units = f"{pool.name} {pool.shapes.unit}s"
    needs = _describe_charge(pool, size)
    if project.limits:
        limit, name = min((limit, branch.name) for branch, limit in project.limits)
        if size.charge > limit:
            most = pool.shapes.shown(limit)
            advice = f"Ask for {most} or fewer, or for a higher limit."
            return Unschedulable("resources.gpus", f"{name} has a limit of {most} {units}; {needs}. {advice}")
    if not request.preemptible and size.charge > project.promised:
        return Unschedulable(
            "preemptible",
            f"{MUST_FIT_GUARANTEE} {project.name} is guaranteed {pool.shapes.shown(project.promised)} {units}; "
            f"{needs}. Make it preemptible, or ask for less.",
        )
    return None


def _unschedulable_by_slices(pool: PoolState, request: SchedulingRequest) -> Unschedulable | None:
    refusal = pool.shapes.refusal(request.wanted, pool.name) if isinstance(pool.shapes, SlicedShapes) else None
    return Unschedulable(*refusal) if refusal else None


def _unschedulable_by_gpu_memory(pool: PoolState, request: SchedulingRequest) -> Unschedulable | None:
    reason = lack_of_gpu_memory(pool, request.wanted)
    return Unschedulable("resources.gpu_memory", reason) if reason else None


def _unschedulable_as_part(pool: PoolState, size: Size) -> Unschedulable | None:
    if not size.is_part or (pool.shapes.sizes and not pool.shapes.has_gpus):
        return None
    if not pool.rules.gpu_sharing:
        return Unschedulable(
            "resources.gpus",
            f"Pool {pool.name} does not share GPUs, so it cannot give {as_gpus(size.gpu_part)} of one. Ask for 1, or "
            "ask an administrator to turn on gpu_sharing.",
        )
    if size.workers > 1 or size.launcher:
        return Unschedulable("workers", "A part of a GPU is for one worker. Use one worker, or ask for whole GPUs.")
    return None


def _unschedulable_by_size(pool: PoolState, size: Size) -> Unschedulable | None:
    if not pool.shapes.sizes:
        return None
    worker = size.per_worker
    subject = f"Nodes in {pool.name}"
    most_gpus = pool.shapes.largest.gpus
    if worker.gpus > most_gpus:
        if not most_gpus:
            return Unschedulable("resources.gpus", f"{subject} have no GPUs. Ask for 0, or choose another pool.")
        offer = f"{subject} have at most {format_count(most_gpus, 'GPU')}, not {worker.gpus}."
        return Unschedulable("resources.gpus", f"{offer} Ask for {most_gpus} or fewer, or use several workers.")
    devices = tuple(extra for extra in worker.extras if is_device_extra(extra[0]))
    hosts = [host for host in pool.shapes.sizes if host.gpus >= worker.gpus and extras_fit(devices, host.extras)]
    if not hosts:  # no node has yet said how much CPU and memory come with such a slice
        return None
    most_cpu = max(host.cpu for host in hosts)
    if worker.cpu > most_cpu:
        offer = f"{subject} offer at most {format_cpu(most_cpu)} CPUs, not {format_cpu(worker.cpu)}."
        return Unschedulable("resources.cpu", f"{offer} Ask for that or less, or leave it out.")
    most_memory = max(host.memory for host in hosts if host.cpu >= worker.cpu)
    if worker.memory > most_memory:
        offer = f"{subject} offer at most {format_memory_rounded(most_memory)} of memory."
        return Unschedulable("resources.memory", f"{offer} Ask for that or less, or leave it out.")
    by_extras = _unschedulable_by_extras(pool, worker)
    if by_extras:
        return by_extras
    if size.workers > 1 and pool.nodes:
        most_workers = _most_workers(pool, size)
        if most_workers < size.workers:
            reason = f"All of {pool.name} holds {most_workers} workers of this size, not {size.workers}."
            if worker.extras:
                reason += f" Each takes {worker}."
            return Unschedulable("workers", reason)
    return _unschedulable_by_launcher(pool, size)


def _unschedulable_by_extras(pool: PoolState, worker: Resources) -> Unschedulable | None:
    hosts = [host for host in pool.shapes.sizes if worker.without_extras.fits_in(host)] if worker.extras else []
    for name, amount in sorted(worker.extras, key=lambda extra: not is_device_extra(extra[0])):
        most = max(amount_of(host.extras, name) for host in hosts)
        if amount <= most:
            hosts = [host for host in hosts if amount <= amount_of(host.extras, name)]
        elif name != DISK:
            return Unschedulable(
                "workers",
                f"The fabric of {pool.name} gives each worker of a gang {format_extra(name, amount)}, but nodes there "
                f"offer at most {format_extra(name, most)}. Use one worker, or ask an administrator to check the "
                "pool's fabric.",
            )
        elif most:
            offer = f"Nodes in {pool.name} offer at most {format_extra(DISK, most)}."
            return Unschedulable("resources.disk", f"{offer} Ask for that or less, or keep the files in a volume.")
        else:
            return Unschedulable("resources.disk", f"Nodes in {pool.name} do not report their disk. Leave it out.")
    return None


def _unschedulable_by_launcher(pool: PoolState, size: Size) -> Unschedulable | None:
    launcher = size.launcher
    if not launcher:
        return None
    spare_workers = _most_workers(pool, size) - size.workers
    for host in pool.shapes.sizes:
        displaced_workers = size.per_worker.copies_in(host) - size.per_worker.copies_in(host - launcher)
        if launcher.fits_in(host) and (displaced_workers <= spare_workers or not pool.nodes):
            return None
    cause = f"Beside its workers, no node in {pool.name} has {launcher} for the launcher."
    return Unschedulable("launcher.resources", f"{cause} Ask for less, for the launcher or for the workers.")


def _unschedulable_as_pinned(pool: PoolState, request: SchedulingRequest, size: Size) -> Unschedulable | None:
    shapes = pool.shapes
    if not is_pinned(request, size) or not shapes.sizes:
        return None
    spares = [shapes.spare_in(host) for host in shapes.sizes]
    default = shapes.default_without_gpus
    roomy = [spare for spare in spares if default.fits_in(spare)]
    if not roomy and shapes.is_small(size):
        return None
    for needed in size.per_worker, size.launcher:
        if needed and not any(needed.fits_in(spare) for spare in spares):
            most = max(roomy, default=default).without_extras
            asked = needed.without_extras
            return Unschedulable(
                "preemptible",
                f"{MUST_STRAND_NO_GPU} On a node of {pool.name} that is at most {most}; this needs {asked}. "
                "Make it preemptible, ask for that or less, or ask for a GPU.",
            )
    if size.workers == 1 or not pool.nodes:
        return None
    most_workers = sum(size.per_worker.copies_in(shapes.spare_in(node.capacity)) for node in pool.nodes.values())
    if most_workers >= size.workers:
        return None
    return Unschedulable(
        "preemptible",
        f"{MUST_STRAND_NO_GPU} In all of {pool.name} that holds {most_workers} workers of this size, not "
        f"{size.workers}. Make it preemptible, or ask for less.",
    )


def _unschedulable_by_topology(pool: PoolState, request: SchedulingRequest, size: Size) -> Unschedulable | None:
    reason = request.wanted.within and never_within_reason(pool, request, size)
    return Unschedulable("within", reason) if reason else None


def _most_workers(pool: PoolState, size: Size) -> int:
    return sum(size.per_worker.copies_in(node.capacity) for node in pool.nodes.values())


def _describe_charge(pool: PoolState, size: Size) -> str:
    if pool.shapes.has_gpus and size.charge > size.gpus:
        return f"this counts as {pool.shapes.shown(size.charge)}, for the CPU and memory it takes"
    if size.is_part:
        return f"a GPU counts as 1 even if only {as_gpus(size.gpu_part)} of it is used"
    return f"this needs {pool.shapes.shown(size.charge)}"
