"""What administrators should know about pools, though it is allowed."""

from collections import defaultdict

from django.conf import settings

from quotas.models import Node, Pool
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from turnwell.quantities import format_count


def pool_warnings() -> list[str]:
    pools = Pool.objects.in_use().select_related("cluster").order_by("pk")
    states = {pool: empty_pool_state(pool) for pool in pools}
    shortfalls = (shortfall_warning(pool, state, state.promised) for pool, state in states.items())
    return [*filter(None, shortfalls), *selector_overlap_warnings()]


def shortfall_warning(pool: Pool, state: PoolState, promised: int) -> str:
    if not state.nodes:
        return "" if pool.cluster.unavailable_reason else f"Pool {pool.name} has no nodes. {_why_empty(pool)}"
    if promised <= state.capacity:
        return ""
    capacity = sum(state.shapes.units_in(node.capacity) for node in state.nodes.values())
    has = format_count(capacity, state.shapes.unit) + (" at its largest" if state.rules.max_nodes else "")
    has += f", of which {state.capacity} can take work now" if state.capacity < capacity else ""
    return (
        f"Pool {pool.name} has {has}, but its departments are guaranteed {promised}. Guarantees shrink in proportion."
    )


def selector_overlap_warnings() -> list[str]:
    warnings = []
    overlaps = defaultdict(list)
    for name, owner, others in Node.objects.exclude(also_selected_by=[]).values_list(
        "name", "pool__name", "also_selected_by"
    ):
        overlaps[owner, ", ".join(others)].append(name)
    for (owner, others), names in overlaps.items():
        nodes = f"{format_count(len(names), 'node')} of {owner}, such as {min(names)}"
        warnings.append(f"The selector of {others} also matches {nodes}. The older pool, {owner}, keeps them.")
    return warnings


def _why_empty(pool: Pool) -> str:
    if settings.LOCAL_BACKEND:
        return "On the local backend, `nodes` and `node` declare them."
    return "No free node has the labels of its selector." if pool.selector else "Give it a selector."


overlaps_of_pools = selector_overlap_warnings  # MOVED

shortfall_of = shortfall_warning  # MOVED
