"""Counts what is on a pool's nodes as its scheduler does, which takes more than the pool where GPUs are sliced."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from django.conf import settings

from quotas.models import Pool
from quotas.models.nodes import installed_amounts
from quotas.platforms.slice_labels import StoredSlices, devices_for, slices_among
from quotas.scheduler.resources import Resources
from quotas.scheduler.slices import DeviceKind, NodeDevices, SliceLayout
from quotas.scheduler.work import NEW_NODE


class NodeSupply(NamedTuple):
    """Columns of `Node`."""

    name: str
    offered: Mapping[str, int]
    unhealthy: Mapping[str, int]
    slices: StoredSlices | None
    gpu_memory: int | None = None


@dataclass(frozen=True)
class ResourceCounter:
    pool: Pool
    layout: SliceLayout | None = None  # None unless the pool offers slices
    left_out: Collection[str] = ()  # the nodes whose GPUs are sliced, in a pool that shares GPUs by itself

    @classmethod
    def for_nodes(cls, pool: Pool, nodes: Collection[NodeSupply]) -> Self:
        declared = _declared_devices(pool) if pool.max_nodes or not nodes else {}
        if not any(node.slices for node in nodes) and not _has_slices(declared):
            return cls(pool)
        by_node = {
            node.name: _devices(pool, installed_amounts(node.offered, node.unhealthy), node.slices) for node in nodes
        }
        by_node[NEW_NODE] = declared
        sliced = {name for name, devices in by_node.items() if _has_slices(devices)}
        if pool.gpu_sharing:
            whole = DeviceKind(pool.counted_resource)
            return cls(pool, left_out={name for name in sliced if whole not in by_node[name].values()})
        return cls(pool, SliceLayout(pool.counted_resource, by_node) if sliced else None)

    def on_node(self, name: str, amounts: Mapping[str, int]) -> Resources:
        """Takes amounts that are keyed as in Kubernetes."""
        resources = self.pool.resources(amounts)
        return self.layout.with_devices(resources, name, amounts) if self.layout else resources

    def supply_of(self, name: str, amounts: Mapping[str, int]) -> Resources:
        resources = self.on_node(name, amounts)
        return resources._replace(gpus=0) if name in self.left_out else resources

    def from_devices(self, name: str, resources: Resources) -> Resources:
        """Takes resources whose GPUs are a number of the pool's resource, with any other devices among the extras."""
        if not self.layout:
            return resources
        amounts = {self.layout.resource: resources.gpus, **dict(resources.extras)}
        return self.layout.with_devices(resources, name, amounts)

    def declared(self, node: Resources | None) -> Resources | None:
        """A pool's `node.gpus` is what is allocatable of its `gpu_resource`, so it counts slices."""
        if node and NEW_NODE in self.left_out:
            return node._replace(gpus=0)
        return node and self.from_devices(NEW_NODE, node)


def _declared_devices(pool: Pool) -> NodeDevices:
    """What a node that an autoscaler adds will have: the same as the pool's nodes had, or what its selector says."""
    if not pool.node_gpus or settings.LOCAL_BACKEND:
        return {}
    own = pool.counted_resource
    selected = {name: list(kind) for name, kind in slices_among([own], pool.selector).items()}
    return _devices(pool, {own: pool.node_gpus}, selected | (pool.node_slices or {}))


def _devices(pool: Pool, installed: Mapping[str, int], slices: StoredSlices | None) -> NodeDevices:
    """A replica whose node does not say how much memory it has gets its part of the pool's `gpu_memory`."""
    devices = devices_for(pool.counted_resource, installed, slices)
    for resource, kind in devices.items():
        if kind.is_slice and not kind.memory and pool.gpu_memory:
            devices[resource] = kind._replace(memory=pool.gpu_memory // kind.replicas)
    return devices


def _has_slices(devices: NodeDevices) -> bool:
    return any(kind.is_slice for kind in devices.values())
