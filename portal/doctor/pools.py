"""A cluster's pools against its nodes as they are now, whatever the watcher has recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db.models import Sum

from portal.doctor.findings import Finding, failure, ok, some, warning
from quotas.models import Pool
from quotas.models.nodes import node_condition
from quotas.scheduler.sizing import NodeShapes
from quotas.selectors.pool_suggestions import GPU_RESOURCE
from quotas.specs.node_reports import NodeReport
from tenants.models import Scope
from turnwell.quantities import format_count

_SIGNS_OF_GPUS = "nvidia.com/gpu.product", "nvidia.com/gpu.present", "cloud.google.com/gke-accelerator"
_PLUGIN = "See that the device plugin runs there, and that the driver has loaded."


def check_pools(pools: Sequence[Pool], nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    """`pools` has the oldest first, since that one keeps a node."""
    members, lost, spare = defaultdict(list), defaultdict(list), []
    for node in nodes:
        if takers := [pool for pool in pools if pool.selects(node.labels)]:
            owner, *others = takers
            members[owner].append(node)
            for other in others:
                lost[other, owner].append(node.name)
        elif _gpu_resources([node]):
            spare.append(node.name)
    if not pools:
        yield warning("It has no pool, so nothing can run there.", "Make one under Pools, or in the site file.")
    for pool in pools:
        is_crowded_out = any(loser == pool for loser, _ in lost)
        yield from _check_pool(pool, members[pool]) if members[pool] else [_empty(pool, nodes, is_crowded_out)]
    for (pool, owner), names in lost.items():
        detail = (
            f"The selector of pool {pool.name} also matches {some(names)}, which the older pool {owner.name} keeps."
        )
        yield warning(detail, "Narrow one of the two selectors.")
    if spare:
        yield warning(f"No pool has the GPUs of {some(spare)}.", "Make a pool for them, or widen a selector.")


def _empty(pool: Pool, nodes: Sequence[NodeReport], is_crowded_out: bool) -> Finding:
    if pool.max_nodes and pool.selector:
        return ok(f"Pool {pool.name} has no nodes now, and an autoscaler may add {pool.max_nodes}.")
    values = {key: {node.labels[key] for node in nodes if key in node.labels} for key in pool.selector}
    if not pool.selector:
        fix = "Give it a selector."
    elif is_crowded_out:
        fix = "Older pools have all that its selector matches. Narrow theirs."
    else:
        seen = (
            f"Nodes have {key}: {some(found)}." if found else f"No node has {key}." for key, found in values.items()
        )
        fix = f"Label its nodes, or change its selector. {' '.join(seen)}"
    return failure(f"Pool {pool.name} has no nodes.", fix)


def _check_pool(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    shapes = NodeShapes(pool.resources(node.offered) for node in nodes)
    units = {node.name: shapes.units_in(pool.resources(node.offered)) for node in nodes}
    troubles = [*_check_gpus(pool, nodes), *_check_conditions(pool, nodes)]
    yield from troubles
    capacity = max(sum(units.values()), (pool.max_nodes or 0) * max(units.values()))
    top = pool.quotas.filter(scope__parent__kind=Scope.Kind.SITE, scope__archived=False)
    if (promised := top.aggregate(all=Sum("guaranteed"))["all"] or 0) > capacity:
        has = format_count(capacity, shapes.unit) + (" at its largest" if pool.max_nodes else "")
        detail = f"Pool {pool.name} has {has}, but its departments are guaranteed {promised}."
        yield warning(detail, "Lower the guarantees, or add nodes. Until then they shrink in proportion.")
    elif not troubles:
        yield ok(
            f"Pool {pool.name} has {format_count(sum(units.values()), shapes.unit)} on {format_count(len(nodes), 'node')}."
        )


def _check_gpus(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    without = [node.name for node in nodes if not node.offered.get(pool.gpu_resource)]
    detail = f"Pool {pool.name} counts {pool.gpu_resource}, of which there is none on {some(without)}."
    if len(without) < len(nodes):
        if without:
            yield warning(detail, f"{_PLUGIN} If they have no GPUs, narrow the selector.")
    elif offered := _gpu_resources(nodes):
        yield failure(detail, f"Set its gpu_resource to what they offer: {some(offered)}.")
    elif _should_have_gpus(pool, nodes):
        yield failure(detail, _PLUGIN)


def _should_have_gpus(pool: Pool, nodes: Sequence[NodeReport]) -> bool:
    """Otherwise it is a pool of CPUs."""
    is_named = pool.gpu_resource != Pool().gpu_resource
    is_seen = any(pool.gpu_resource in node.offered or node.labels.keys() & _SIGNS_OF_GPUS for node in nodes)
    return bool(pool.node_gpus) or is_named or is_seen


def _check_conditions(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    names = defaultdict(list)
    for node in nodes:
        names[node_condition(pool, node.ready, node.cordoned, node.taints)].append(node.name)
    finding = warning if names.pop("ready", None) else failure
    fixes = {"not ready": "`kubectl describe node` says why.", "cordoned": "Run `kubectl uncordon` when they may work."}
    for condition, barred in names.items():
        fix = fixes.get(condition, "Add that taint to the pool's tolerations, or take it off the nodes.")
        yield finding(f"Pool {pool.name} cannot use {some(barred)}: {condition}.", fix)


def _gpu_resources(nodes: Sequence[NodeReport]) -> set[str]:
    return {name for node in nodes for name, count in node.offered.items() if count and GPU_RESOURCE.fullmatch(name)}
