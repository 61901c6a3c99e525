"""Warnings about pools that are allowed but probably not meant: too few nodes, or selectors that overlap."""

from collections import defaultdict

from django.conf import settings

from quotas.models import Node, Pool
from quotas.platforms.slice_labels import HOST_IPC_ADVICE, needs_host_ipc
from quotas.scheduler.state import PoolState
from quotas.selectors.pool_state import empty_pool_state
from turnwell.quantities import format_count


def pool_warnings() -> list[str]:
    warnings = []
    for pool in Pool.objects.in_use().select_related("cluster").order_by("pk"):
        state = empty_pool_state(pool)
        warning = shortfall_warning(pool, state, state.promised)
        if warning:
            warnings.append(warning)
        warnings += _unlabelled_level_warnings(pool, state)
        if _lacks_host_ipc(pool, state):
            warnings.append(f"Pool {pool.name} has MPS replicas. {HOST_IPC_ADVICE}")
    return warnings + selector_overlap_warnings()


def shortfall_warning(pool: Pool, state: PoolState, promised: int) -> str:
    """Empty unless the pool has no nodes, or less than its departments are guaranteed."""
    if not state.nodes:
        return "" if pool.cluster.unavailable_reason else f"Pool {pool.name} has no nodes. {_advice_for_no_nodes(pool)}"
    if promised <= state.capacity:
        return ""
    installed = sum(state.shapes.units_in(node.capacity) for node in state.nodes.values())
    size = state.shapes.counted(installed)
    if state.rules.max_nodes:
        size += " at its largest"
    if state.capacity < installed:
        size += f", of which {state.shapes.shown(state.capacity)} can take work now"
    if state.shapes.slices:
        size += ", counting each slice as its part of a GPU"
    guaranteed = state.shapes.shown(promised)
    cause = f"Pool {pool.name} has {size}, but its departments are guaranteed {guaranteed}."
    return f"{cause} Guarantees shrink in proportion."


def selector_overlap_warnings() -> list[str]:
    contested = Node.objects.exclude(also_selected_by=[]).values_list("name", "pool__name", "also_selected_by")
    names_by_overlap = defaultdict(list)
    for name, owner, other_pools in contested:
        names_by_overlap[owner, ", ".join(other_pools)].append(name)
    warnings = []
    for (owner, others), names in names_by_overlap.items():
        nodes = f"{format_count(len(names), 'node')} of {owner}, such as {min(names)}"
        warnings.append(f"The selector of {others} also matches {nodes}. The older pool, {owner}, keeps them.")
    return warnings


def _unlabelled_level_warnings(pool: Pool, state: PoolState) -> list[str]:
    """A level that no node has is probably misspelt."""
    nodes = [node.domains for node in state.nodes.values() if node.domains]
    fix = "On the local backend, `nodes_per_domain` gives it." if settings.LOCAL_BACKEND else "Check its spelling."
    return [
        f"No node of pool {pool.name} has the label {level}, which is a level of its topology. {fix}"
        for index, level in enumerate(pool.topology)
        if nodes and not any(domains[index] for domains in nodes)
    ]


def _lacks_host_ipc(pool: Pool, state: PoolState) -> bool:
    kinds = state.shapes.slices.kinds if state.shapes.slices else []
    if not any(kind.uses_mps for kind in kinds) or pool.pod_patch.get("spec", {}).get("hostIPC"):
        return False
    return any(map(needs_host_ipc, [pool.selector, *pool.nodes.values_list("labels", flat=True)]))


def _advice_for_no_nodes(pool: Pool) -> str:
    if settings.LOCAL_BACKEND:
        return "On the local backend, `nodes` and `node` declare them."
    return "No free node has the labels of its selector." if pool.selector else "Give it a selector."
