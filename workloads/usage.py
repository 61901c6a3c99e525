"""Quota against use, derived from the attempts that have not ended."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, Sum
from django.utils import timezone

from quotas.models import Node, Pool, Quota, Summary
from quotas.scheduler.placement import place
from quotas.scheduler.resources import Wanted
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import Branch
from quotas.scheduler.work import NEW_NODE, Request
from quotas.warnings import shortfall_of
from tenants import locks
from tenants.models import Scope
from tenants.principal import Principal
from turnwell.quantities import counted
from workloads.models import Activity
from workloads.running.glance import Glance
from workloads.running.live import NEWEST, LivePool

NOTHING_STOPS = "That stops nothing by itself."
LARGE_FROM = 500  # quotas and nodes together
SUMMARISED_EVERY = 3  # seconds
_SUMMARY_LASTS = timedelta(seconds=10)


@dataclass(slots=True)
class BranchUsage:
    scope: Scope
    guaranteed: int  # as it was set
    on_loan: int  # what loans between siblings add to that, or take from it
    in_effect: int  # with those, and less while the pool is too small for all its guarantees
    limit: int | None
    share: int
    used: int
    lent: int  # of its guarantee, what others use meanwhile
    unpreemptible: int
    unmanaged: int
    borrowed_of_late: float
    queued: int
    measured: int  # the GPUs whose activity is known
    busy: float  # how many of those are at work, on average
    room: int | None  # what its limit leaves for new work, beside what is kept for work that waits

    @property
    def borrowed(self) -> int:
        return max(0, self.used - self.in_effect)

    @property
    def over(self) -> int:
        """What it holds that could not have started under today's quota."""
        return max(0, self.unpreemptible - self.in_effect, 0 if self.limit is None else self.used - self.limit)


@dataclass(frozen=True)
class PoolUsage:
    pool: Pool
    at: datetime
    branches: list[BranchUsage]  # in the order of the tree
    unit: str
    nodes: int
    nodes_out: int  # that take no work
    capacity: int
    used: int
    free: int
    queued: int
    measured: int
    busy: float
    fits: int  # the largest single worker that there is room for now
    is_short: bool  # of what its departments are guaranteed
    warning: str  # for administrators


def usage_for(principal: Principal, pools: Iterable[Pool] | None = None) -> list[PoolUsage]:
    """Of all the pools that the principal sees, unless some are given. On a large site it is a few seconds old."""
    if pools is None:
        pools = Pool.objects.visible_to(principal).select_related("cluster").order_by("pk")
    scopes, now = scopes_of(principal), timezone.now()
    noted = Summary.objects.filter(at__gt=now - _SUMMARY_LASTS).in_bulk()
    return [
        _usage(pool, each.at, each.figures, scopes) if (each := noted.get(pool.pk)) else usage_of(Glance(pool), scopes)
        for pool in pools
    ]


def scopes_of(principal: Principal) -> list[Scope]:
    return Scope.objects.visible_to(principal).in_brief().in_tree_order()


def usage_of(live: LivePool, scopes: list[Scope]) -> PoolUsage:
    return _usage(live.pool, live.at, _figures(live), scopes)


def note_summaries() -> None:
    """On a large site, so that every open dashboard does not work the same figures out again."""
    if Quota.objects.count() + Node.objects.count() < LARGE_FROM:
        return
    for pool in Pool.objects.select_related("cluster"):
        with transaction.atomic():
            locks.lock(locks.SITE, shared=True)  # a change of quota throws them away, and must not be missed
            summary = Summary(pool=pool, at=timezone.now(), figures=_figures(Glance(pool)))
            Summary.objects.bulk_create(
                [summary], update_conflicts=True, unique_fields=["pool"], update_fields=["at", "figures"]
            )


def excess_of(usage: PoolUsage, branch: BranchUsage) -> str:
    units = f"{usage.pool.name} {usage.unit}"
    if branch.limit is not None and branch.used - branch.limit == branch.over:
        over = f"uses {counted(branch.used, units)}, {branch.over} over its limit of {branch.limit}"
        return f"{branch.scope.name} {over}. {NOTHING_STOPS} Nothing new starts until it fits the limit."
    fixed = f"has {counted(branch.unpreemptible, units)} in work that cannot be preempted"
    return f"{branch.scope.name} {fixed}, {branch.over} over its guarantee of {branch.in_effect}. {NOTHING_STOPS}"


def _usage(pool: Pool, at: datetime, figures: dict[str, Any], scopes: list[Scope]) -> PoolUsage:
    rows = {key: rest for key, *rest in figures["branches"]}
    branches = [BranchUsage(scope, *rows[scope.pk]) for scope in scopes if scope.pk in rows]
    return PoolUsage(pool, at, branches, **{name: value for name, value in figures.items() if name != "branches"})


def _figures(live: LivePool) -> dict[str, Any]:
    """As JSON. A branch is its scope's id, and then the rest of a `BranchUsage`."""
    pool, state = live.pool, live.state
    as_set = Counter(dict(pool.quotas.order_by().values_list("scope", "guaranteed")))
    queued, measured, busy = Counter[Branch](), Counter[Branch](), Counter[Branch]()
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
        "warning": shortfall_of(pool, state, state.promised),
        "branches": [
            (
                *(key, as_set[key], branch.promised - as_set[key], branch.guaranteed, branch.limit, branch.share),
                *(branch.used, lent[branch], branch.unpreemptible, branch.unmanaged, round(branch.recent, 2)),
                *(queued.get(branch, 0), measured.get(branch, 0), round(busy.get(branch, 0), 2)),
                _room_in(branch, state),
            )
            for key, branch in state.branches.items()
        ],
    }


def _room_in(branch: Branch, state: PoolState) -> int | None:
    if branch.hold:
        return 0
    if branch.limit is None:
        return None
    held = sum(
        each.size.charge for each in state.holds.values() if branch in state.branches[each.request.project].chain
    )
    return max(0, branch.limit - max(branch.used, branch.load) - held)


def _largest_fit(live: LivePool) -> int:
    state, request = live.state, Request(NEWEST, 0, Wanted())
    confined = live.outlook.of(request, None)
    request = request._replace(avoid=confined.avoid | {NEW_NODE})
    for units in range(0 if confined.waits else state.shapes.units_in(state.shapes.largest), 0, -1):
        if place(
            state, request, state.shapes.size(Wanted(units) if state.shapes.has_gpus else Wanted(cpu=1000 * units))
        ):
            return units
    return 0


def _lent(siblings: Sequence[Branch], idle: int) -> dict[Branch, int]:
    """Borrowers take first what nobody is guaranteed. `idle` is what the siblings' parent has, and nobody uses."""
    unused = [max(0, branch.guaranteed - branch.used) for branch in siblings]
    lent = dict(zip(siblings, apportion(max(0, sum(unused) - max(0, idle)), unused), strict=True))
    for branch, own in zip(siblings, unused, strict=True):
        if branch.children:
            lent |= _lent(branch.children, own - lent[branch])
    return lent
