"""What quota allows: now, and ever."""

from dataclasses import dataclass

from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import format_count, format_cpu, format_memory_rounded


@dataclass(frozen=True, slots=True)
class Unschedulable:
    field: str  # of the workload file
    reason: str


def fits_limits(project: QuotaTreeNode, size: Size) -> bool:
    """Work that is still stopping counts, and so does what is kept for claimants."""
    return not (size.charge and project.limited) or all(
        max(branch.used, branch.load) + size.charge <= limit for branch, limit in project.limited
    )


def has_allowance(pool: PoolState, request: SchedulingRequest, size: Size) -> bool:
    """The bounds that no preemption can help with."""
    project = pool.branches[request.project]
    if not size.charge:
        return not pool.shapes.sizes or (project.uncharged + size.total).fits_in(pool.uncharged_cap)
    return request.preemptible or all(
        branch.unpreemptible + size.charge <= branch.guaranteed for branch in project.chain
    )


def why_over_quota(pool: PoolState, request: SchedulingRequest, size: Size) -> str | None:
    project = pool.branches[request.project]
    if not size.charge:
        if has_allowance(pool, request, size):
            return None
        return (
            f"{project.name} holds {project.uncharged} in work without GPUs, and {pool.name} allows a project "
            f"{pool.uncharged_cap}; this needs {size.total}."
        )
    units = f"{pool.name} {pool.shapes.unit}s"
    for branch in project.chain:
        if branch.limit is not None and (used := max(branch.used, branch.load)) + size.charge > branch.limit:
            return f"{branch.name} uses {used} of its limit of {branch.limit} {units}; {_needs(pool, size)}."
        if not request.preemptible and branch.unpreemptible + size.charge > branch.guaranteed:
            shrunk = f" The pool is short of {pool.shapes.unit}s, so that is down from {branch.promised}."
            return (
                f"Work that cannot be preempted must fit the guarantee. {branch.name} has {branch.unpreemptible} of "
                f"its {branch.guaranteed} guaranteed {units} in such work; {_needs(pool, size)}."
            ) + (shrunk if branch.guaranteed < branch.promised else "")
    return None


def unschedulable_reason(pool: PoolState, request: SchedulingRequest) -> Unschedulable | None:
    """Why the request could not start even in an empty pool, with what would work."""
    project = pool.branches.get(request.project)
    if not project:
        return Unschedulable("pool", f"The project has no quota in pool {pool.name}. An administrator can give it one.")
    size = pool.shapes.size(request.wanted)
    return _too_large(pool, size) or unschedulable_by_quota(pool, project, request, size)


def _too_large(pool: PoolState, size: Size) -> Unschedulable | None:
    each, hosts = size.per_worker, pool.shapes.sizes
    if not hosts:
        return None
    nodes = f"Nodes in {pool.name}"
    if each.gpus > (gpus := pool.shapes.largest.gpus):
        if not gpus:
            return Unschedulable("resources.gpus", f"{nodes} have no GPUs. Ask for 0, or choose another pool.")
        advice = f"Ask for {gpus} or fewer, or use several workers."
        return Unschedulable(
            "resources.gpus", f"{nodes} have at most {format_count(gpus, 'GPU')}, not {each.gpus}. {advice}"
        )
    hosts = [host for host in hosts if host.gpus >= each.gpus]
    if each.cpu > (cpu := max(host.cpu for host in hosts)):
        offer = f"{nodes} offer at most {format_cpu(cpu)} CPUs, not {format_cpu(each.cpu)}."
        return Unschedulable("resources.cpu", f"{offer} Ask for that or less, or leave it out.")
    if each.memory > (memory := max(host.memory for host in hosts if host.cpu >= each.cpu)):
        offer = f"{nodes} offer at most {format_memory_rounded(memory)} of memory."
        return Unschedulable("resources.memory", f"{offer} Ask for that or less, or leave it out.")
    if size.workers > 1 and pool.nodes:
        room = sum(each.copies_in(node.capacity) for node in pool.nodes.values())
        if room < size.workers:
            return Unschedulable(
                "workers", f"All of {pool.name} holds {room} workers of this size, not {size.workers}."
            )
    return _no_room_for_launcher(pool, size)


def _no_room_for_launcher(pool: PoolState, size: Size) -> Unschedulable | None:
    if not (launcher := size.launcher):
        return None
    spare = sum(size.per_worker.copies_in(node.capacity) for node in pool.nodes.values()) - size.workers
    for host in pool.shapes.sizes:
        displaced = size.per_worker.copies_in(host) - size.per_worker.copies_in(host - launcher)
        if launcher.fits_in(host) and (displaced <= spare or not pool.nodes):
            return None
    cause = f"Beside its workers, no node in {pool.name} has {launcher} for the launcher."
    return Unschedulable("launcher.resources", f"{cause} Ask for less, for it or for them.")


def unschedulable_by_quota(
    pool: PoolState, project: QuotaTreeNode, request: SchedulingRequest, size: Size
) -> Unschedulable | None:
    if not size.charge:
        if pool.shapes.sizes and not size.total.fits_in(pool.uncharged_cap):
            return Unschedulable(
                "resources", f"{pool.name} allows a project {pool.uncharged_cap} in work without GPUs."
            )
        return None
    units, needs = f"{pool.name} {pool.shapes.unit}s", _needs(pool, size)
    limited = [(limit, branch.name) for branch, limit in project.limited]
    if limited and size.charge > min(limited)[0]:
        limit, name = min(limited)
        advice = f"Ask for {limit} or fewer, or for a higher limit."
        return Unschedulable("resources.gpus", f"{name} has a limit of {limit} {units}; {needs}. {advice}")
    if not request.preemptible and size.charge > project.promised:
        return Unschedulable(
            "preemptible",
            f"Work that cannot be preempted must fit the guarantee. {project.name} is guaranteed {project.promised} "
            f"{units}; {needs}. Make it preemptible, or ask for less.",
        )
    return None


def _needs(pool: PoolState, size: Size) -> str:
    if pool.shapes.has_gpus and size.charge > size.per_worker.gpus * size.workers:
        return f"this counts as {size.charge}, for the CPU and memory it takes"
    return f"this needs {size.charge}"


beyond_quota = unschedulable_by_quota  # MOVED
