from collections.abc import Mapping
from typing import Self

from django.db import models

from quotas.models.clusters import Cluster
from quotas.scheduler.resources import Resources
from tenants.models import Scope
from tenants.models.named import Named, NamedQuerySet, unique_name
from tenants.models.quantities import CpuField, MemoryField, SecondsField
from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.quantities import GIB


class PoolQuerySet(NamedQuerySet["Pool"]):
    def visible_to(self, principal: Principal) -> Self:
        if principal.can_everywhere(Permission.VIEW):
            return self.all()
        return self.filter(pk__in=Scope.objects.visible_to(principal).values("quotas__pool"))


class Pool(Named):
    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="pools")
    selector = models.JSONField(default=dict)
    gpu_resource = models.CharField(max_length=317, default="nvidia.com/gpu")
    tolerations = models.JSONField(default=list)

    node_count = models.PositiveIntegerField(null=True, default=None)
    node_gpus = models.PositiveIntegerField(null=True, default=None)
    node_cpu = CpuField(null=True, default=None)
    node_memory = MemoryField(null=True, default=None)

    uncharged_cpu = CpuField(null=True, default=None)
    uncharged_memory = MemoryField(null=True, default=None)

    start_timeout = SecondsField(default=120)
    pull_timeout = SecondsField(default=3600)
    node_lost_timeout = SecondsField(default=300)
    grace_period = SecondsField(default=30)

    pass_wanted = models.BooleanField(default=False)

    objects = PoolQuerySet.as_manager()

    class Meta:
        constraints = [unique_name("pool")]

    @property
    def declared_node(self) -> Resources | None:
        if self.node_gpus is None and self.node_cpu is None and self.node_memory is None:
            return None
        parts = self.node_gpus or 1
        return Resources(self.node_gpus or 0, self.node_cpu or 8000 * parts, self.node_memory or 64 * GIB * parts)

    def selects(self, labels: Mapping[str, str]) -> bool:
        return bool(self.selector) and all(labels.get(key) == value for key, value in self.selector.items())

    def tolerates(self, taint: Mapping[str, str]) -> bool:
        return taint["effect"] == "PreferNoSchedule" or any(
            toleration.get("effect") in (None, taint["effect"])
            and toleration.get("key") in (None, taint["key"])
            and (toleration["operator"] == "Exists" or toleration.get("value", "") == taint.get("value", ""))
            for toleration in self.tolerations
        )

    def resources(self, amounts: Mapping[str, int]) -> Resources:
        return Resources(amounts.get(self.gpu_resource, 0), amounts.get("cpu", 0), amounts.get("memory", 0))
