"""A pool: the nodes of one cluster that are scheduled together. `specs/pools.py` describes its settings."""

from collections.abc import Mapping
from typing import Self

from django.db import models
from django.urls import reverse

from quotas.models.clusters import Cluster, Platform
from quotas.platforms.gpu_memory import labelled_gpu_memory
from quotas.scheduler.extras import DISK, as_extras
from quotas.scheduler.resources import Resources
from quotas.scheduler.sizing import declared_node
from quotas.scheduler.state import DEFAULT_HOLD_AFTER_SECONDS
from quotas.specs.node_reports import class_resource
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.named import unique_name
from tenants.models.quantities import CpuField, MemoryField, SecondsField
from tenants.models.renaming import Renamable, RenamableQuerySet
from turnwell.errors import Invalid
from turnwell.quantities import GIB


class PoolQuerySet(RenamableQuerySet["Pool"]):
    def visible_to(self, principal: Principal) -> Self:
        if principal.can_everywhere(Permission.VIEW):
            return self.all()
        return self.filter(pk__in=Scope.objects.visible_to(principal).values("quotas__pool"))

    def in_use(self) -> Self:
        return self.filter(archived=False)


class Pool(Renamable):
    archived = models.BooleanField(default=False, db_default=False)  # an archived pool has no nodes and no quotas
    archived_quotas = models.JSONField(default=dict, db_default={})  # by scope id, to give back when restored
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="pools")
    selector = models.JSONField(default=dict)
    gpu_resource = models.CharField(max_length=317, default="nvidia.com/gpu")
    device_class = models.CharField(max_length=253, blank=True, default="", db_default="")  # set under DRA
    gpu_sharing = models.BooleanField(default=False, db_default=False)
    gpu_memory = MemoryField(null=True, default=None)  # of each GPU, where its node does not say
    topology = models.JSONField(default=list, db_default=[])  # node label keys, the widest first
    tolerations = models.JSONField(default=list)

    runtime_class = models.CharField(max_length=253, blank=True, default="", db_default="")
    # The `overhead`, `selector` and `tolerations` that the class adds to pods, as read when the pool was last saved.
    runtime_terms = models.JSONField(default=dict, db_default={})
    env = models.JSONField(default=dict, db_default={})
    annotations = models.JSONField(default=dict, db_default={})
    pod_patch = models.JSONField(default=dict, db_default={})

    node_slices = models.JSONField(null=True, default=None)  # a node's `slices`, for the nodes that an autoscaler adds
    # These two are copied from the pool's `Node` rows, so that a launch need not read those.
    names_are_hostnames = models.BooleanField(default=False, db_default=False)  # each hostname label is its node's name
    has_gke_gpus = models.BooleanField(default=False, db_default=False)

    node_count = models.PositiveIntegerField(null=True, default=None)
    nodes_per_domain = models.JSONField(default=list, db_default=[])  # of pretend nodes, for each level of `topology`
    node_gpus = models.PositiveIntegerField(null=True, default=None)
    node_cpu = CpuField(null=True, default=None)
    node_memory = MemoryField(null=True, default=None)
    node_disk = MemoryField(null=True, default=None)

    uncharged_cpu = CpuField(null=True, default=None)
    uncharged_memory = MemoryField(null=True, default=None)

    start_timeout = SecondsField(default=120)
    pull_timeout = SecondsField(default=3600)
    node_lost_timeout = SecondsField(default=300)
    grace_period = SecondsField(default=30)
    max_grace_period = SecondsField(default=300)
    min_runtime = SecondsField(default=0)
    hold_after = SecondsField(default=DEFAULT_HOLD_AFTER_SECONDS)
    max_nodes = models.PositiveIntegerField(null=True, default=None)  # set where an autoscaler adds nodes
    scale_up_timeout = SecondsField(default=900)

    gang_timeout = SecondsField(default=600)
    idle_timeout = SecondsField(default=8 * 3600)  # 0 is never
    home_storage_class = models.CharField(max_length=253, blank=True, default="")
    home_size = MemoryField(default=10 * GIB)
    fabric = models.JSONField(default=dict)  # as the site file has it
    pod_security = models.CharField(max_length=10, default="baseline")
    # Whether workloads may call their cloud node's metadata service, and so act with the node's identity.
    instance_metadata = models.CharField(max_length=6, default="closed", db_default="closed")

    borrowing_half_life = SecondsField(default=0)  # 0: the past does not count
    retry_backoff = SecondsField(default=2)
    set_aside_after = models.PositiveSmallIntegerField(default=3)  # people; 0 is never

    # These two are copied from the `PoolPrice` rows: today's price, and the price of what ran before the first one.
    price = models.FloatField(null=True, default=None)
    earlier_price = models.FloatField(null=True, default=None)
    idle_gpus_below = models.PositiveSmallIntegerField(default=5)  # percent
    idle_gpus_warn_after = SecondsField(null=True, default=None)
    idle_gpus_stop_after = SecondsField(null=True, default=None)  # counted, like the warning, from when they fell idle

    # A scheduling cycle has been requested and has not begun, so a further request needs no message.
    needs_cycle = models.BooleanField(default=False)

    objects = PoolQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("pool")]

    @property
    def url(self) -> str:
        return reverse("pool", args=[self.name])

    @property
    def declared_node(self) -> Resources | None:
        return declared_node(self.node_gpus, self.node_cpu, self.node_memory, self.node_disk)

    @property
    def counted_resource(self) -> str:
        """The key of the pool's GPUs among a node's amounts."""
        return class_resource(self.device_class) if self.device_class else self.gpu_resource

    @property
    def default_gpu_memory(self) -> int | None:
        """For a node that does not say, or does not exist yet. Every node has the labels of the selector."""
        return labelled_gpu_memory(self.selector) or self.gpu_memory

    def is_on_gke(self, cluster: Cluster) -> bool:
        """An attempt has its own `cluster` at hand, which saves a query."""
        # A pool that an autoscaler has emptied has no node to tell by.
        selects_gke_nodes = any(key.startswith("cloud.google.com/") for key in self.selector)
        return self.has_gke_gpus or selects_gke_nodes or cluster.platform == Platform.GKE

    @property
    def longest_grace_period(self) -> int:
        return max(self.grace_period, self.max_grace_period)

    def require_in_use(self, field: str) -> None:
        if self.archived:
            raise Invalid.at(field, f"Pool {self.name} is archived. Restore it first, or choose another pool.")

    def grace_period_for(self, asked: int | None) -> int:
        return min(asked or self.grace_period, self.longest_grace_period)

    def selects(self, labels: Mapping[str, str]) -> bool:
        """A runtime class can ask for labels too, and the pool's pods run on no node without them."""
        required = [*self.selector.items(), *self.runtime_terms.get("selector", {}).items()]
        return bool(self.selector) and all(labels.get(key) == value for key, value in required)

    @property
    def pod_tolerations(self) -> list[dict[str, str]]:
        """Clouds taint GPU nodes with the name of their resource, which not every cluster tolerates for its pods."""
        for_gpus = {"key": self.gpu_resource, "operator": "Exists"}
        return self.tolerations if for_gpus in self.tolerations else [*self.tolerations, for_gpus]

    def tolerates(self, taint: Mapping[str, str]) -> bool:
        """Kubernetes' own rule for a pod's tolerations."""
        return taint["effect"] == "PreferNoSchedule" or any(
            toleration.get("effect") in (None, taint["effect"])
            and toleration.get("key") in (None, taint["key"])
            and (toleration["operator"] == "Exists" or toleration.get("value", "") == taint.get("value", ""))
            for toleration in (*self.pod_tolerations, *self.runtime_terms.get("tolerations", ()))
        )

    def resources(self, amounts: Mapping[str, int]) -> Resources:
        """Picks what the pool's scheduler counts out of amounts that are keyed as in Kubernetes."""
        extras = as_extras({name: amounts.get(name, 0) for name in (DISK, *self.fabric.get("resources", ()))})
        gpus = amounts.get(self.counted_resource, 0)
        return Resources(gpus, amounts.get("cpu", 0), amounts.get("memory", 0), extras)
