"""Turns a pool's rows into the scheduler's state, with nothing running yet."""

from collections.abc import Collection, Iterable, Mapping

from django.conf import settings

from quotas.models import Pool, Quota
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.state import PoolState, Rules
from quotas.scheduler.tree import Branch


def empty_pool(
    pool: Pool,
    quotas: Iterable[Quota] | None = None,
    blocked: Collection[str] = (),
    occupied: Mapping[str, Resources] | None = None,
) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` nodes are left alone, and `occupied` ones have less room."""
    nodes = []
    for node in pool.nodes.defer("labels"):
        capacity = pool.resources(node.offered)
        offered = capacity - pool.resources(node.foreign) - (occupied or {}).get(node.name, NOTHING)
        nodes.append(NodeState(node.name, capacity, offered, node.condition == "ready" and node.name not in blocked))
    rules = Rules(
        node=pool.declared_node,
        max_nodes=None if settings.LOCAL_BACKEND else pool.max_nodes,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
        min_runtime=pool.min_runtime,
        hold_after=pool.hold_after,
    )
    branches = branches_of(
        pool.quotas.filter(scope__archived=False).select_related("scope") if quotas is None else quotas
    )
    return PoolState(pool.name, nodes, branches, rules)


def branches_of(quotas: Iterable[Quota]) -> dict[int, Branch]:
    branches: dict[int, Branch] = {}
    for quota in sorted(quotas, key=lambda quota: quota.scope.path):  # parents first
        parent = branches.get(quota.scope.parent_id or 0)
        branches[quota.scope_id] = Branch(
            quota.scope.name, parent, quota.guaranteed, quota.limit, quota.weight, quota.rank
        )
    return branches
