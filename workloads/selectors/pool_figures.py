"""What the dashboard shows of a pool, worked out from the scheduler's state."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.db.models import F, Sum

from quotas.scheduler.placement import find_placement
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import NEW_NODE, SchedulingRequest
from quotas.selectors.pool_warnings import shortfall_warning
from workloads.models import Activity
from workloads.scheduling.snapshot import DRY_RUN_ID, PoolSnapshot


def figures_of(live: PoolSnapshot) -> dict[str, Any]:
    """As JSON. A branch is its scope's id, and then the rest of a `usage.BranchUsage`, in order."""
    pool, state = live.pool, live.state
    as_set = Counter(dict(pool.quotas.order_by().values_list("scope", "guaranteed")))
    held = pool.temporary_quotas.active(live.at).order_by().values_list("scope").annotate(total=Sum("gpus"))
    temporary = Counter(dict(held))
    queued, measured, busy = Counter[QuotaTreeNode](), Counter[QuotaTreeNode](), Counter[QuotaTreeNode]()
    for project in state.branches.values():
        for above in (*project.chain, state.root) if project.queued else ():
            queued[above] += project.queued
    activity = Activity.objects.fresh().filter(attempt__pool=pool).values_list("attempt__project")
    for key, gpus, at_work in activity.annotate(total=Sum("gpus"), at_work=Sum(F("gpus") * F("busy"))):
        for above in (*(state.branches[key].chain if key in state.branches else ()), state.root):
            measured[above] += gpus
            busy[above] += at_work
    nodes, units_in = [node for node in state.nodes.values() if node.exists], state.shapes.units_in
    used = live.used
    lent = _lent(state.root.children, state.capacity - used)
    return {
        "unit": state.shapes.unit,
        "nodes": len(nodes),
        "nodes_out": sum(not node.usable for node in nodes),
        "capacity": sum(units_in(node.capacity) for node in nodes),
        "used": used,
        "free": sum(max(0, units_in(node.free)) for node in nodes if node.usable),
        "queued": queued[state.root],
        "measured": measured[state.root],
        "busy": round(busy[state.root], 2),
        "fits": _largest_fit(live),
        "is_short": state.promised > state.capacity,
        "warning": shortfall_warning(pool, state, state.promised),
        "branches": [
            (
                *(key, as_set[key], branch.promised - as_set[key] - temporary[key]),
                *(branch.guaranteed, branch.limit, branch.share),
                *(branch.used, lent[branch], branch.unpreemptible, branch.unmanaged, round(branch.recent_borrowing, 2)),
                *(queued.get(branch, 0), measured.get(branch, 0), round(busy.get(branch, 0), 2)),
                _room_in(branch, state),
                temporary[key],
            )
            for key, branch in state.branches.items()
        ],
    }


def _room_in(branch: QuotaTreeNode, state: PoolState) -> int | None:
    if branch.hold:
        return 0
    if branch.limit is None:
        return None
    held = sum(
        each.size.charge for each in state.holds.values() if branch in state.branches[each.request.project].chain
    )
    return max(0, branch.limit - max(branch.used, branch.load) - held)


def _largest_fit(live: PoolSnapshot) -> int:
    state, request = live.state, SchedulingRequest(DRY_RUN_ID, 0, ResourceRequest())
    confined = live.calendar.for_request(request, None)
    request = request._replace(avoid=confined.avoid | {NEW_NODE})
    for units in range(0 if confined.must_wait else state.shapes.units_in(state.shapes.largest), 0, -1):
        wanted = ResourceRequest(units) if state.shapes.has_gpus else ResourceRequest(cpu=1000 * units)
        if find_placement(state, request, state.shapes.size(wanted)):
            return units
    return 0


def _lent(siblings: Sequence[QuotaTreeNode], idle: int) -> dict[QuotaTreeNode, int]:
    """Borrowers take first what nobody is guaranteed. `idle` is what the siblings' parent has, and nobody uses."""
    unused = [max(0, branch.guaranteed - branch.used) for branch in siblings]
    lent = dict(zip(siblings, apportion(max(0, sum(unused) - max(0, idle)), unused), strict=True))
    for branch, own in zip(siblings, unused, strict=True):
        if branch.children:
            lent |= _lent(branch.children, own - lent[branch])
    return lent
