"""The nodes of a cluster, as the watcher last reported them."""

from collections import Counter
from collections.abc import Mapping
from typing import Self

from django.db import models
from django.utils import timezone

from quotas.models.clusters import Cluster
from quotas.models.pools import Pool
from quotas.platforms.slice_labels import devices_for
from quotas.scheduler.slices import DeviceKind, NodeDevices, NodeSize, SliceCount, gpus_among, slices_in
from tenants.auth.principal import Principal


class NodeQuerySet(models.QuerySet["Node"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.all() if principal.is_administrator else self.filter(pool__in=Pool.objects.visible_to(principal))


class Node(models.Model):
    """The last `NodeReport` about a node, and the pool that it belongs to."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=253)
    pool = models.ForeignKey(Pool, models.SET_NULL, null=True, related_name="nodes")
    moved_at = models.DateTimeField(null=True, default=timezone.now)  # from one pool to another; None if never
    also_selected_by = models.JSONField(default=list)
    labels = models.JSONField(default=dict)
    taints = models.JSONField(default=list)
    offered = models.JSONField(default=dict)
    device_classes = models.JSONField(default=dict, db_default={})
    # By resource, the devices that the node has but does not offer for now. `missing` is the part of them that the
    # node has stopped reporting altogether, which is remembered only for a time.
    unhealthy = models.JSONField(default=dict, db_default={})
    missing = models.JSONField(default=dict, db_default={})
    missing_since = models.DateTimeField(null=True, default=None)
    # By resource, the `DeviceKind` of its MIG slices and time-sliced replicas. None if it has only whole GPUs.
    slices = models.JSONField(null=True, default=None)
    gpu_memory = models.PositiveBigIntegerField(null=True, default=None)  # of each GPU, if its devices or labels say
    foreign = models.JSONField(default=dict)
    foreign_pods = models.JSONField(default=list)
    ready = models.BooleanField(default=True)
    cordoned = models.BooleanField(default=False)

    objects = NodeQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="node_name_is_unique")]

    @property
    def installed(self) -> Mapping[str, int]:
        return installed_amounts(self.offered, self.unhealthy)

    @property
    def unhealthy_gpus(self) -> int | float:
        return self.gpus_among(self.unhealthy)

    @property
    def devices(self) -> NodeDevices:
        """The kinds of GPU and slice that it has for its pool."""
        return devices_for(self.pool.counted_resource, self.installed, self.slices) if self.pool else {}

    @property
    def slice_counts(self) -> list[SliceCount]:
        return slices_in([DeviceKind(*values) for values in (self.slices or {}).values()], self.installed)

    @property
    def capacity(self) -> NodeSize | None:
        """None for a node in no pool, since only a pool says which resource is a GPU."""
        if not self.pool:
            return None
        resources = self.pool.resources(self.installed)
        return NodeSize(self.gpus_among(self.installed), resources.cpu, resources.memory, resources.disk)

    @property
    def condition(self) -> str:
        return node_condition(self.pool, self.ready, self.cordoned, self.taints)

    def gpus_among(self, amounts: Mapping[str, int]) -> int | float:
        """The GPUs that amounts on this node come to for its pool, with each slice as its part."""
        if not self.pool or not self.slices:
            return self.pool.resources(amounts).gpus if self.pool else 0
        return gpus_among(self.devices, amounts)


def installed_amounts(offered: Mapping[str, int], unhealthy: Mapping[str, int]) -> Mapping[str, int]:
    """What a node offers when all its devices are healthy."""
    return Counter(offered) + Counter(unhealthy) if unhealthy else offered


def node_condition(pool: Pool | None, ready: bool, cordoned: bool, taints: list[dict[str, str]]) -> str:
    """`ready`, or why the pool cannot use the node."""
    if not ready:
        return "not ready"
    if cordoned:
        return "cordoned"
    for taint in taints:
        if pool and not pool.tolerates(taint):
            return f"tainted {taint['key']}"
    return "ready"
