"""Derives the figures that the dashboard shows of a pool from the scheduler's state.

The figures are plain JSON, because a large site caches them in `Summary` rows.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil
from typing import Any, NamedTuple

from django.db.models import Count, F, Sum

from quotas.scheduler.part_placement import GpuChoices
from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import NEW_NODE, SchedulingRequest
from quotas.selectors.pool_warnings import shortfall_warning
from turnwell.quantities import WHOLE_GPU, as_gpus, rounded_gpus
from workloads.models import Activity, QueueEntry, QueueStatus
from workloads.models.activity import MEASURED_GPUS
from workloads.models.workloads import REQUEST_FIELDS, resource_request
from workloads.scheduling.snapshot import DRY_RUN_ID, PoolSnapshot

_SIZE_COLUMNS = [f"workload__{field}" for field in ("project", *REQUEST_FIELDS)]


class _BranchFigures(NamedTuple):
    """Stored as a JSON array. After the id, the order must stay that of `usage.BranchUsage`, which explains them."""

    scope_id: int
    guaranteed: int
    on_loan: int
    in_effect: float
    limit: int | None
    share: float
    used: float
    lent: float
    unpreemptible: float
    unmanaged: float
    borrowed_of_late: float
    queued: float
    measured: float
    busy: float
    room: float | None
    temporary: int
    held: float
    left_to_give: int


def figures_of(snapshot: PoolSnapshot) -> dict[str, Any]:
    """The keys are fields of `usage.PoolUsage`, but for `spare`, which only a pool with shared GPUs has."""
    pool = snapshot.pool
    state = snapshot.state
    configured = Counter(dict(pool.quotas.order_by().values_list("scope", "guaranteed")))
    active_temporary = pool.temporary_quotas.active(snapshot.at).order_by()
    temporary = Counter(dict(active_temporary.values_list("scope").annotate(total=Sum("gpus"))))
    queued = _queued_by_branch(state)
    held = _held_by_branch(snapshot)
    guarantees = configured + temporary
    given = _given_by_branch(state, guarantees)
    measured, busy = _activity_by_branch(snapshot)
    nodes = [node for node in state.nodes.values() if node.exists]
    units_in = state.shapes.units_in
    shown = state.shapes.shown
    scale = state.shapes.scale
    used = snapshot.used
    lent = _lent_by_branch(state.root.children, idle=state.capacity - used)
    probe = _probe_request(snapshot)
    figures = {
        "unit": state.shapes.unit,
        "nodes": len(nodes),
        "nodes_out": sum(not node.usable for node in nodes),
        "capacity": shown(sum(units_in(node.capacity) for node in nodes)),
        "unhealthy": shown(state.unhealthy_gpus),
        "used": shown(used),
        "free": shown(sum(max(0, units_in(node.free)) for node in nodes if node.usable)),
        "queued": shown(queued[state.root]),
        "held": shown(held[state.root]),
        "left_to_give": shown(max(0, state.healthy_capacity - given[state.root] * scale)),
        "measured": rounded_gpus(measured[state.root]),
        "busy": round(busy[state.root], 2),
        "fits": _largest_fit(state, probe) if probe else 0,
        "is_short": state.promised > state.capacity,
        "warning": shortfall_warning(pool, state, state.promised),
        "branches": [
            _BranchFigures(
                scope_id=scope_id,
                guaranteed=configured[scope_id],
                on_loan=branch.promised // scale - configured[scope_id] - temporary[scope_id],
                in_effect=shown(branch.guaranteed),
                limit=branch.limit and branch.limit // scale,
                share=shown(branch.share),
                used=shown(branch.used),
                lent=shown(lent[branch]),
                unpreemptible=shown(branch.unpreemptible),
                unmanaged=shown(branch.unmanaged),
                borrowed_of_late=round(branch.recent_borrowing / scale, 2),
                queued=shown(queued.get(branch, 0)),
                measured=rounded_gpus(measured[branch]) if branch in measured else 0,
                busy=round(busy.get(branch, 0), 2),
                room=_room_under_limit(branch, state),
                temporary=temporary[scope_id],
                held=shown(held.get(branch, 0)),
                left_to_give=max(0, guarantees[scope_id] - given.get(branch, 0)),
            )
            for scope_id, branch in state.branches.items()
        ],
    }
    if state.shared_gpus:
        figures["spare"] = _spare_by_branch(state, probe)
    return figures


def _queued_by_branch(state: PoolState) -> Counter[QuotaTreeNode]:
    queued = Counter[QuotaTreeNode]()
    for project in state.branches.values():
        if project.queued:
            for branch in (*project.chain, state.root):
                queued[branch] += project.queued
    return queued


def _held_by_branch(snapshot: PoolSnapshot) -> Counter[QuotaTreeNode]:
    """The queued work that the scheduler counts as no demand, as the pool's queue status last recorded it."""
    state = snapshot.state
    left_out = QueueStatus.objects.filter(pool=snapshot.pool).values_list("left_out", flat=True).first()
    entries = QueueEntry.objects.leading().filter(pool=snapshot.pool, workload__in=left_out or ())
    held = Counter[QuotaTreeNode]()
    for project_id, *wanted, count in entries.values_list(*_SIZE_COLUMNS).annotate(Count("pk")):
        size = state.shapes.size(resource_request(*wanted))
        charge = ceil(count / (WHOLE_GPU // size.gpu_part)) * size.charge  # parts of one size fill GPUs together
        chain = state.branches[project_id].chain if project_id in state.branches else ()
        for branch in (*chain, state.root):
            held[branch] += charge
    return held


def _given_by_branch(state: PoolState, guarantees: Counter[int]) -> Counter[QuotaTreeNode]:
    """The sum of the guarantees directly inside each branch. `guarantees` are by scope id, and leave loans aside."""
    given = Counter[QuotaTreeNode]()
    for scope_id, branch in state.branches.items():
        given[branch.parent or state.root] += guarantees[scope_id]
    return given


def _activity_by_branch(snapshot: PoolSnapshot) -> tuple[Counter[QuotaTreeNode], Counter[QuotaTreeNode]]:
    """Returns the GPUs whose activity is known, and how many of those are busy on average."""
    state = snapshot.state
    measured = Counter[QuotaTreeNode]()
    busy = Counter[QuotaTreeNode]()
    rows = Activity.objects.fresh().filter(attempt__pool=snapshot.pool)
    groups = rows.values_list("attempt__project", "attempt__shared_gpu")
    sums = groups.annotate(total=Sum(MEASURED_GPUS), busy_gpus=Sum(MEASURED_GPUS * F("busy")))
    for project_id, shared_gpu, gpus, busy_gpus in sums:
        if shared_gpu:  # Every sharer has the reading of the whole GPU, which counts once.
            busy_gpus /= gpus
            gpus = 1
        chain = state.branches[project_id].chain if project_id in state.branches else ()
        for branch in (*chain, state.root):
            measured[branch] += gpus
            busy[branch] += busy_gpus
    return measured, busy


def _room_under_limit(branch: QuotaTreeNode, state: PoolState) -> float | None:
    if branch.hold:
        return 0
    if branch.limit is None:
        return None
    holds = (hold for hold in state.holds.values() if branch in state.branches[hold.request.project].chain)
    held = sum(hold.size.charge for hold in holds)
    return state.shapes.shown(max(0, branch.limit - max(branch.used, branch.load) - held))


def _probe_request(snapshot: PoolSnapshot) -> SchedulingRequest | None:
    """A request that may use the nodes which exist and take new work. None while the pool starts nothing."""
    request = SchedulingRequest(DRY_RUN_ID, 0, ResourceRequest())
    constraints = snapshot.windows.for_request(request, None, snapshot.now)
    if constraints.must_wait:
        return None
    return request._replace(avoid=constraints.avoid | {NEW_NODE})


def _spare_by_branch(state: PoolState, probe: SchedulingRequest | None) -> list[tuple[int, float, float]]:
    """A scope's id, what is left of its shared GPUs, and the largest part that could join one of a project's now."""
    left = Counter[QuotaTreeNode]()
    joinable = Counter[int]()
    for gpu in state.shared_gpus.values():
        if gpu.project not in state.branches or not gpu.sharers or gpu.left <= 0:
            continue
        for branch in state.branches[gpu.project].chain:
            left[branch] += gpu.left
        if probe and gpu.left > joinable[gpu.project] and gpu.node in state.nodes:
            request = probe._replace(project=gpu.project, wanted=ResourceRequest(gpus=1, gpu_part=gpu.left))
            if GpuChoices(state, request, state.shapes.size(request.wanted), open_holds=None).may_join(gpu):
                joinable[gpu.project] = gpu.left
    return [
        (scope_id, as_gpus(left[branch]), as_gpus(joinable[scope_id]))
        for scope_id, branch in state.branches.items()
        if branch in left
    ]


def _largest_fit(state: PoolState, request: SchedulingRequest) -> float:
    """What the largest single worker asks for that could be placed now."""
    shapes = state.shapes
    kinds = shapes.slices.kinds if shapes.slices else []
    has_only_slices = bool(kinds) and kinds[-1].is_slice
    for units in range(0 if has_only_slices else shapes.units_in(shapes.largest) // shapes.scale, 0, -1):
        wanted = ResourceRequest(gpus=units) if shapes.has_gpus else ResourceRequest(cpu=1000 * units)
        if find_placement(state, request, shapes.size(wanted)):
            return units
    for kind in reversed(kinds):
        wanted = ResourceRequest(gpus=1, gpu_part=kind.hundredths)
        if find_placement(state, request, shapes.size(wanted)):
            return as_gpus(kind.hundredths)
    return 0


def _lent_by_branch(siblings: Sequence[QuotaTreeNode], idle: int) -> dict[QuotaTreeNode, int]:
    """Borrowers first take what nobody is guaranteed. `idle` is what the siblings' parent has and nobody uses."""
    unused = [max(0, branch.guaranteed - branch.used) for branch in siblings]
    total_lent = max(0, sum(unused) - max(0, idle))
    lent = dict(zip(siblings, apportion(total_lent, unused), strict=True))
    for branch, own_unused in zip(siblings, unused, strict=True):
        if branch.children:
            lent |= _lent_by_branch(branch.children, idle=own_unused - lent[branch])
    return lent
