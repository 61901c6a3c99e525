"""Checks a cluster's pools against its live nodes, rather than against what the watcher has recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db.models import Sum

from portal.doctor.findings import Finding, failure, ok, warning
from quotas.models import Pool
from quotas.models.nodes import installed_amounts, node_condition
from quotas.platforms.device_classes import gpu_class_of
from quotas.platforms.labels import GPU_RESOURCE, has_gpu_hardware
from quotas.platforms.slice_labels import devices_for, slices_to_store
from quotas.rules.gpu_sharing import SLICES_WITH_SHARING
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.slice_sizing import SlicedShapes
from quotas.scheduler.slices import NodeDevices
from quotas.selectors.pool_slices import NodeSupply, ResourceCounter
from quotas.specs.node_reports import NodeReport
from tenants.models import Scope
from turnwell.quantities import format_count
from turnwell.wording import list_names

_DEVICE_PLUGIN_FIX = "See that the device plugin runs there, and that the driver has loaded."
_DRA_DRIVER_FIX = "See that the DRA driver runs there, and that `kubectl get resourceslices` lists them."
_CONDITION_FIXES = {
    "not ready": "`kubectl describe node` says why.",
    "cordoned": "Run `kubectl uncordon` when they may work.",
}
_TAINT_FIX = "Add that taint to the pool's tolerations, or take it off the nodes."


def check_pools(pools: Sequence[Pool], nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    """`pools` must be sorted oldest first, because a node belongs to the oldest pool whose selector matches it."""
    members: dict[Pool, list[NodeReport]] = defaultdict(list)
    overlaps: dict[tuple[Pool, Pool], list[str]] = defaultdict(list)  # by a pool and the older one that has the nodes
    unused_gpu_nodes = []
    for node in nodes:
        matching = [pool for pool in pools if pool.selects(node.labels)]
        if matching:
            owner, *newer_pools = matching
            members[owner].append(node)
            for pool in newer_pools:
                overlaps[pool, owner].append(node.name)
        elif _gpu_resources([node]) or gpu_class_of(node):
            unused_gpu_nodes.append(node.name)

    if not pools:
        yield warning("It has no pool, so nothing can run there.", "Make one under Pools, or in the site file.")
    overlapped_pools = {pool for pool, _ in overlaps}
    for pool in pools:
        if members[pool]:
            yield from _check_pool(pool, members[pool])
        else:
            yield _explain_empty_pool(pool, nodes, is_overlapped=pool in overlapped_pools)
    for (pool, owner), names in overlaps.items():
        yield warning(
            f"The selector of pool {pool.name} also matches {list_names(names)}, which the older pool {owner.name} "
            "keeps.",
            "Narrow one of the two selectors.",
        )
    if unused_gpu_nodes:
        detail = f"No pool has the GPUs of {list_names(unused_gpu_nodes)}."
        yield warning(detail, "Make a pool for them, or widen a selector.")


def _explain_empty_pool(pool: Pool, nodes: Sequence[NodeReport], *, is_overlapped: bool) -> Finding:
    if pool.max_nodes and pool.selector:
        return ok(f"Pool {pool.name} has no nodes now, and an autoscaler may add {pool.max_nodes}.")
    if not pool.selector:
        fix = "Give it a selector."
    elif is_overlapped:
        fix = "Older pools have all that its selector matches. Narrow theirs."
    else:
        fix = "Label its nodes, or change its selector."
        for label in pool.selector:
            values = {node.labels[label] for node in nodes if label in node.labels}
            fix += f" Nodes have {label}: {list_names(values)}." if values else f" No node has {label}."
    return failure(f"Pool {pool.name} has no nodes.", fix)


def _check_pool(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    problems = [*_check_gpus(pool, nodes), *_check_slices(pool, nodes), *_check_conditions(pool, nodes)]
    yield from problems
    supplies = [NodeSupply(node.name, node.offered, node.unhealthy, slices_to_store(node, None, {})) for node in nodes]
    counter = ResourceCounter.for_nodes(pool, supplies)
    node_resources = [counter.supply_of(node.name, installed_amounts(node.offered, node.unhealthy)) for node in nodes]
    shapes = SlicedShapes(node_resources, (), counter.layout) if counter.layout else NodeShapes(node_resources)
    units = [shapes.units_in(resources) for resources in node_resources]
    capacity = shapes.shown(max(sum(units), (pool.max_nodes or 0) * max(units)))
    top_level_quotas = pool.quotas.filter(
        scope__parent__kind=Scope.Kind.SITE, scope__archived=False, scope__has_ended=False
    )
    guaranteed = top_level_quotas.aggregate(total=Sum("guaranteed"))["total"] or 0
    if guaranteed > capacity:
        size = format_count(capacity, shapes.unit) + (" at its largest" if pool.max_nodes else "")
        detail = f"Pool {pool.name} has {size}, but its departments are guaranteed {guaranteed}."
        yield warning(detail, "Lower the guarantees, or add nodes. Until then they shrink in proportion.")
    elif not problems:
        yield ok(f"Pool {pool.name} has {shapes.counted(sum(units))} on {format_count(len(nodes), 'node')}.")


def _check_gpus(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    devices = {node.name: _devices_of(pool, node) for node in nodes}
    without_gpus = [node.name for node in nodes if not devices[node.name]]
    unhealthy = [node.name for node in nodes if any(map(node.unhealthy.get, devices[node.name]))]
    if unhealthy:
        detail = f"Pool {pool.name} has unhealthy GPUs on {list_names(unhealthy)}."
        witness = (
            "Their taints in the ResourceSlices say" if pool.device_class else "The log of the device plugin there says"
        )
        yield warning(detail, f"{witness} why. Work that needs them waits.")
    if not without_gpus:
        return
    counted = pool.device_class or pool.gpu_resource
    driver_fix = _DRA_DRIVER_FIX if pool.device_class else _DEVICE_PLUGIN_FIX
    classes = set(filter(None, map(gpu_class_of, nodes)))
    detail = f"Pool {pool.name} counts {counted}, of which there is none on {list_names(without_gpus)}."
    offered = _gpu_resources(nodes)
    if len(without_gpus) < len(nodes):
        yield warning(detail, f"{driver_fix} If they have no GPUs, narrow the selector.")
    elif classes:
        yield failure(detail, f"Their GPUs come from DRA. Set its device_class to {list_names(classes)}.")
    elif offered and pool.device_class:
        yield failure(detail, f"A device plugin offers {list_names(offered)} there. Clear its device_class.")
    elif offered:
        yield failure(detail, f"Set its gpu_resource to what they offer: {list_names(offered)}.")
    elif _should_have_gpus(pool, nodes):
        yield failure(detail, driver_fix)


def _check_slices(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    sliced = [node.name for node in nodes if any(kind.is_slice for kind in _devices_of(pool, node).values())]
    if sliced and pool.gpu_sharing:
        yield warning(f"Pool {pool.name} does not use the slices of {list_names(sliced)}.", SLICES_WITH_SHARING)


def _devices_of(pool: Pool, node: NodeReport) -> NodeDevices:
    return devices_for(pool.counted_resource, node.offered, slices_to_store(node, None, {}))


def _should_have_gpus(pool: Pool, nodes: Sequence[NodeReport]) -> bool:
    """Tells a GPU pool whose device plugin is down from a pool of CPUs."""
    has_custom_resource = pool.counted_resource != Pool().gpu_resource
    nodes_mention_gpus = any(pool.gpu_resource in node.offered or has_gpu_hardware(node) for node in nodes)
    return bool(pool.node_gpus) or has_custom_resource or nodes_mention_gpus


def _check_conditions(pool: Pool, nodes: Sequence[NodeReport]) -> Iterator[Finding]:
    names_by_condition = defaultdict(list)
    for node in nodes:
        names_by_condition[node_condition(pool, node.ready, node.cordoned, node.taints)].append(node.name)
    ready_nodes = names_by_condition.pop("ready", [])
    for condition, names in names_by_condition.items():
        detail = f"Pool {pool.name} cannot use {list_names(names)}: {condition}."
        fix = _CONDITION_FIXES.get(condition, _TAINT_FIX)
        yield warning(detail, fix) if ready_nodes else failure(detail, fix)


def _gpu_resources(nodes: Sequence[NodeReport]) -> set[str]:
    return {name for node in nodes for name, count in node.offered.items() if count and GPU_RESOURCE.fullmatch(name)}
