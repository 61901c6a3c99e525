"""Quota against use, derived from the attempts that have not ended."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from quotas.models import Pool
from tenants.models import Scope
from tenants.principal import Principal
from turnwell.quantities import counted
from workloads.running.live import LivePool


@dataclass(frozen=True)
class BranchUsage:
    scope: Scope
    guaranteed: int  # as it was set
    on_loan: int  # what loans between siblings add to that, or take from it
    in_effect: int  # with those, and less while the pool is too small for all its guarantees
    limit: int | None
    share: int
    used: int
    unpreemptible: int
    unmanaged: int
    borrowed_of_late: float
    queued: int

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
    branches: list[BranchUsage]  # in the order of the tree


def usage_for(principal: Principal) -> list[PoolUsage]:
    scopes = Scope.objects.visible_to(principal).in_tree_order()
    return [
        _usage(pool, scopes) for pool in Pool.objects.visible_to(principal).select_related("cluster").order_by("pk")
    ]


def excess_in(pools: list[PoolUsage]) -> list[str]:
    return [_excess(usage, branch) for usage in pools for branch in usage.branches if branch.over]


class QuotaEffects:
    """Made before quotas change, it says afterwards what that means for running work."""

    def __init__(self, principal: Principal) -> None:
        self.principal, self.before = principal, usage_for(principal)

    def __iter__(self) -> Iterator[str]:
        now = {(usage.pool, each.scope): each for usage in usage_for(self.principal) for each in usage.branches}
        for usage in self.before:
            for was in usage.branches:
                uses = f"{was.scope.name} uses {counted(was.used, f'{usage.pool.name} {usage.unit}')}"
                if not (branch := now.get((usage.pool, was.scope))):
                    if was.used:
                        yield f"{uses} with no quota there. {_NOTHING_STOPS}"
                elif branch.over > was.over:
                    yield _excess(usage, branch)
                elif branch.in_effect < was.in_effect and branch.borrowed:
                    yield f"{uses} on a guarantee of {branch.in_effect}, so others can take {branch.borrowed} back."


_NOTHING_STOPS = "That stops nothing by itself."


def _excess(usage: PoolUsage, branch: BranchUsage) -> str:
    units = f"{usage.pool.name} {usage.unit}"
    if branch.limit is not None and branch.used - branch.limit == branch.over:
        over = f"uses {counted(branch.used, units)}, {branch.over} over its limit of {branch.limit}"
        return f"{branch.scope.name} {over}. {_NOTHING_STOPS} Nothing new starts until it fits the limit."
    fixed = f"has {counted(branch.unpreemptible, units)} in work that cannot be preempted"
    return f"{branch.scope.name} {fixed}, {branch.over} over its guarantee of {branch.in_effect}. {_NOTHING_STOPS}"


def _usage(pool: Pool, scopes: list[Scope]) -> PoolUsage:
    state = LivePool(pool).state
    as_set = Counter(dict(pool.quotas.values_list("scope", "guaranteed")))
    queued: Counter[object] = Counter()
    for project in state.branches.values():
        for above in project.chain:
            queued[above] += project.queued
    nodes, units_in = [node for node in state.nodes.values() if node.exists], state.shapes.units_in
    return PoolUsage(
        pool,
        unit=state.shapes.unit,
        nodes=len(nodes),
        capacity=sum(units_in(node.capacity) for node in nodes),
        used=sum(holding.size.charge for holding in state.running.values()),
        free=sum(max(0, units_in(node.free)) for node in nodes if node.usable),
        branches=[
            BranchUsage(
                scope,
                guaranteed=as_set[scope.pk],
                on_loan=branch.promised - as_set[scope.pk],
                in_effect=branch.guaranteed,
                limit=branch.limit,
                share=branch.share,
                used=branch.used,
                unpreemptible=branch.unpreemptible,
                unmanaged=branch.unmanaged,
                borrowed_of_late=round(branch.recent, 2),
                queued=queued[branch],
            )
            for scope in scopes
            if (branch := state.branches.get(scope.pk))
        ],
    )
