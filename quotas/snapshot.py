"""Turns a pool's rows into the scheduler's state, with nothing running yet."""

from collections.abc import Collection, Iterable

from quotas.models import Pool, Quota
from quotas.scheduler.state import Branch, NodeState, PoolState


def empty_pool(pool: Pool, quotas: Iterable[Quota] | None = None, blocked: Collection[str] = ()) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` names nodes that must be left alone."""
    nodes = []
    for node in pool.nodes.defer("labels"):
        capacity = pool.resources(node.offered)
        usable = node.condition == "ready" and node.name not in blocked
        nodes.append(NodeState(node.name, capacity, capacity - pool.resources(node.foreign), usable))
    return PoolState(
        pool.name,
        nodes,
        branches_of(pool.quotas.select_related("scope") if quotas is None else quotas),
        declared=pool.declared_node,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
    )


def branches_of(quotas: Iterable[Quota]) -> dict[int, Branch]:
    branches: dict[int, Branch] = {}
    for quota in sorted(quotas, key=lambda quota: quota.scope.path):  # parents first
        parent = branches.get(quota.scope.parent_id or 0)
        branches[quota.scope_id] = Branch(
            quota.scope.name, parent, quota.guaranteed, quota.limit, quota.weight, quota.rank
        )
    return branches
