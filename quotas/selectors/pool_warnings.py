"""What administrators should know about pools, though it is allowed."""

from collections import defaultdict

from django.conf import settings

from quotas.models import Node, Pool
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool
from turnwell.quantities import counted


def pool_warnings() -> list[str]:
    pools = Pool.objects.in_use().select_related("cluster").order_by("pk")
    states = {pool: empty_pool(pool) for pool in pools}
    shortfalls = (shortfall_of(pool, state, state.promised) for pool, state in states.items())
    return [*filter(None, shortfalls), *overlaps_of_pools()]


def shortfall_of(pool: Pool, state: PoolState, promised: int) -> str:
    if not state.nodes:
        return "" if pool.cluster.trouble else f"Pool {pool.name} has no nodes. {_why_empty(pool)}"
    if promised <= state.capacity:
        return ""
    capacity = sum(state.shapes.units_in(node.capacity) for node in state.nodes.values())
    has = counted(capacity, state.shapes.unit) + (" at its largest" if state.rules.max_nodes else "")
    has += f", of which {state.capacity} can take work now" if state.capacity < capacity else ""
    return (
        f"Pool {pool.name} has {has}, but its departments are guaranteed {promised}. Guarantees shrink in proportion."
    )


def overlaps_of_pools() -> list[str]:
    warnings = []
    overlaps = defaultdict(list)
    for name, owner, others in Node.objects.exclude(also_selected_by=[]).values_list(
        "name", "pool__name", "also_selected_by"
    ):
        overlaps[owner, ", ".join(others)].append(name)
    for (owner, others), names in overlaps.items():
        nodes = f"{counted(len(names), 'node')} of {owner}, such as {min(names)}"
        warnings.append(f"The selector of {others} also matches {nodes}. The older pool, {owner}, keeps them.")
    return warnings


def _why_empty(pool: Pool) -> str:
    if settings.LOCAL_BACKEND:
        return "On the local backend, `nodes` and `node` declare them."
    return "No free node has the labels of its selector." if pool.selector else "Give it a selector."
