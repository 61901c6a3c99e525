"""Quota against use, derived from the attempts that have not ended."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from django.db.models import F, Sum

from quotas.models import Pool
from quotas.scheduler.shares import apportion
from quotas.scheduler.tree import Branch
from tenants.models import Scope
from tenants.principal import Principal
from turnwell.quantities import counted
from workloads.models import Activity
from workloads.running.gates import Gates
from workloads.running.live import LivePool

NOTHING_STOPS = "That stops nothing by itself."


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
    unit: str
    nodes: int
    capacity: int
    used: int
    free: int
    queued: int
    measured: int
    busy: float
    branches: list[BranchUsage]  # in the order of the tree
    live: LivePool = field(repr=False)


def usage_for(principal: Principal, pools: Iterable[Pool] | None = None, gates: Gates | None = None) -> list[PoolUsage]:
    """Of all the pools that the principal sees, unless some are given."""
    scopes, gates = Scope.objects.visible_to(principal).in_brief().in_tree_order(), gates or Gates()
    if pools is None:
        pools = Pool.objects.visible_to(principal).select_related("cluster").order_by("pk")
    return [_usage(LivePool(pool, gates), scopes) for pool in pools]


def excess_of(usage: PoolUsage, branch: BranchUsage) -> str:
    units = f"{usage.pool.name} {usage.unit}"
    if branch.limit is not None and branch.used - branch.limit == branch.over:
        over = f"uses {counted(branch.used, units)}, {branch.over} over its limit of {branch.limit}"
        return f"{branch.scope.name} {over}. {NOTHING_STOPS} Nothing new starts until it fits the limit."
    fixed = f"has {counted(branch.unpreemptible, units)} in work that cannot be preempted"
    return f"{branch.scope.name} {fixed}, {branch.over} over its guarantee of {branch.in_effect}. {NOTHING_STOPS}"


def _usage(live: LivePool, scopes: list[Scope]) -> PoolUsage:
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
    used = sum(holding.size.charge for holding in state.running.values())
    lent = _lent(state.root.children, state.capacity - used)
    return PoolUsage(
        pool,
        unit=state.shapes.unit,
        nodes=len(nodes),
        capacity=sum(units_in(node.capacity) for node in nodes),
        used=used,
        free=sum(max(0, units_in(node.free)) for node in nodes if node.usable),
        queued=queued[state.root],
        measured=measured[state.root],
        busy=round(busy[state.root], 2),
        branches=[
            BranchUsage(
                scope,
                guaranteed=as_set[scope.pk],
                on_loan=branch.promised - as_set[scope.pk],
                in_effect=branch.guaranteed,
                limit=branch.limit,
                share=branch.share,
                used=branch.used,
                lent=lent[branch],
                unpreemptible=branch.unpreemptible,
                unmanaged=branch.unmanaged,
                borrowed_of_late=round(branch.recent, 2),
                queued=queued.get(branch, 0),
                measured=measured.get(branch, 0),
                busy=round(busy.get(branch, 0), 2),
            )
            for scope in scopes
            if (branch := state.branches.get(scope.pk))
        ],
        live=live,
    )


def _lent(siblings: Sequence[Branch], idle: int) -> dict[Branch, int]:
    """Borrowers take first what nobody is guaranteed. `idle` is what the siblings' parent has, and nobody uses."""
    unused = [max(0, branch.guaranteed - branch.used) for branch in siblings]
    lent = dict(zip(siblings, apportion(max(0, sum(unused) - max(0, idle)), unused), strict=True))
    for branch, own in zip(siblings, unused, strict=True):
        if branch.children:
            lent |= _lent(branch.children, own - lent[branch])
    return lent
