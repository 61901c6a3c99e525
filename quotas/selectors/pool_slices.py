"""Gathers the MIG slices and replicas of a pool's nodes into the scheduler's `SliceLayout`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from django.conf import settings

from quotas.models import Pool
from quotas.models.nodes import installed_amounts
from quotas.platforms.labels import NVIDIA_GPU
from quotas.platforms.slice_labels import StoredSlices, is_nvidia_gpu, slices_among
from quotas.scheduler.resources import Resources
from quotas.scheduler.slices import DeviceKind, NodeDevices, SliceLayout
from quotas.scheduler.work import NEW_NODE


class NodeSupply(NamedTuple):
    """Columns of `Node`."""

    name: str
    offered: Mapping[str, int]
    unhealthy: Mapping[str, int]
    slices: StoredSlices | None


class ResourceCounter:
    """Counts amounts on a pool's nodes as its scheduler does. `layout` is None unless the pool offers slices."""

    def __init__(self, pool: Pool, nodes: Iterable[NodeSupply]) -> None:
        self.pool = pool
        self.layout: SliceLayout | None = None
        self.left_out: set[str] = set()  # nodes whose GPUs are sliced, in a pool that shares only whole ones
        nodes = list(nodes)
        declared = _declared_devices(pool)
        if not any(node.slices for node in nodes) and not _has_slices(declared):
            return
        by_node = {node.name: node_devices(pool, node) for node in nodes}
        if declared and (pool.max_nodes or not nodes):
            by_node[NEW_NODE] = declared
        sliced = {name for name, devices in by_node.items() if _has_slices(devices)}
        if pool.gpu_sharing:
            self.left_out = {name for name in sliced if DeviceKind(pool.counted_resource) not in by_node[name].values()}
        elif sliced:
            self.layout = SliceLayout(pool.counted_resource, by_node)

    def on_node(self, name: str, amounts: Mapping[str, int]) -> Resources:
        resources = self.pool.resources(amounts)
        if self.layout:
            return self.layout.with_devices(resources, name, amounts)
        return resources._replace(gpus=0) if name in self.left_out else resources

    @property
    def declared_node(self) -> Resources | None:
        """A pool's `node.gpus` is what is allocatable of its `gpu_resource`, so it counts slices."""
        node = self.pool.declared_node
        if node and self.layout:
            return self.layout.with_devices(node, NEW_NODE, {self.pool.counted_resource: node.gpus})
        return node._replace(gpus=0) if node and NEW_NODE in self.left_out else node


def node_devices(pool: Pool, node: NodeSupply) -> NodeDevices:
    """The GPUs and slices that the node has for that pool. A pool of NVIDIA's GPUs takes them under every name."""
    slices = _kinds(pool, node.slices)
    installed = installed_amounts(node.offered, node.unhealthy)
    own = pool.counted_resource
    resources = {NVIDIA_GPU, own, *filter(is_nvidia_gpu, slices)} if is_nvidia_gpu(own) else {own}
    return {name: slices.get(name) or DeviceKind(name) for name in sorted(resources) if installed.get(name)}


def _declared_devices(pool: Pool) -> NodeDevices:
    """What a node that an autoscaler adds will have: the same as the pool's nodes had, or what its selector says."""
    if not pool.node_gpus or settings.LOCAL_BACKEND:
        return {}
    own = pool.counted_resource
    selected = {name: list(kind) for name, kind in slices_among([own], pool.selector).items()}
    slices = _kinds(pool, selected | (pool.node_slices or {}))
    return {own: slices.get(own) or DeviceKind(own)}


def _kinds(pool: Pool, stored: StoredSlices | None) -> dict[str, DeviceKind]:
    kinds = [DeviceKind(*values) for values in (stored or {}).values()]
    gpu_memory = pool.gpu_memory or 0
    return {kind.resource: kind._replace(memory=kind.memory or gpu_memory // kind.replicas) for kind in kinds}


def _has_slices(devices: NodeDevices) -> bool:
    return any(kind.is_slice for kind in devices.values())
