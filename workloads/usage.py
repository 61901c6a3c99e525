"""Quota against use, derived from the attempts that have not ended."""

from collections import Counter
from dataclasses import dataclass

from quotas.models import Pool
from tenants.models import Scope
from tenants.principal import Principal
from workloads.running.passes import holdings_in, live_pool, queue_of


@dataclass(frozen=True)
class BranchUsage:
    scope: Scope
    guaranteed: int
    limit: int | None
    used: int
    queued: int

    @property
    def borrowed(self) -> int:
        return max(0, self.used - self.guaranteed)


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


def _usage(pool: Pool, scopes: list[Scope]) -> PoolUsage:
    state = live_pool(pool)
    queued: Counter[object] = Counter()
    for entry in queue_of(pool).values():
        if entry.position == 0 and (project := state.branches.get(entry.request.project)):
            for above in project.upwards():
                queued[above] += state.shapes.size(entry.request.wanted).charge
    nodes, units_in = state.nodes.values(), state.shapes.units_in
    return PoolUsage(
        pool,
        unit=state.shapes.unit,
        nodes=len(nodes),
        capacity=sum(units_in(node.capacity) for node in nodes),
        used=sum(holding.size.charge for holding in holdings_in(pool)),
        free=sum(max(0, units_in(node.free)) for node in nodes if node.usable),
        branches=[
            BranchUsage(scope, branch.guaranteed, branch.limit, branch.used, queued[branch])
            for scope in scopes
            if (branch := state.branches.get(scope.pk))
        ],
    )
