"""The API of pools. A pool is shown as the site file has it."""

from typing import Any

from django.db.models import Q
from rest_framework import serializers

from core.http.serializers import GpusField, NamedSerializer, QuantityField
from quotas.api.filters import IN_CLUSTER, IS_ARCHIVED
from quotas.api.renaming import RenamableViewSet
from quotas.models import Pool, Quota
from quotas.scheduler.resources import Resources
from quotas.services.pools import save_pool
from quotas.specs.pools import PoolSpec
from tenants.api.filters import NAMED_FILTERS, scope_filters
from tenants.auth.callers import principal_of
from tenants.auth.contents import HIDDEN
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.quantities import format_cpu, format_duration, format_memory


class ResourcesSerializer(serializers.Serializer[Resources]):
    gpus = GpusField()
    cpu = QuantityField(format_cpu, allow_null=True)
    memory = QuantityField(format_memory, allow_null=True)
    disk = QuantityField(format_memory, allow_null=True)


class UnchargedSerializer(serializers.Serializer[Pool]):
    cpu = QuantityField(format_cpu, source="uncharged_cpu", allow_null=True)
    memory = QuantityField(format_memory, source="uncharged_memory", allow_null=True)


class HomeSerializer(serializers.Serializer[Pool]):
    storage_class = serializers.SerializerMethodField()
    size = QuantityField(format_memory, source="home_size")

    def get_storage_class(self, pool: Pool) -> str | None:
        return pool.home_storage_class or None


class IdleGpusSerializer(serializers.Serializer[Pool]):
    below = serializers.IntegerField(source="idle_gpus_below")
    warn_after = QuantityField(format_duration, source="idle_gpus_warn_after", allow_null=True)
    stop_after = QuantityField(format_duration, source="idle_gpus_stop_after", allow_null=True)


class PoolSerializer(NamedSerializer):
    cluster = serializers.CharField(source="cluster.name")
    selector = serializers.DictField(child=serializers.CharField())
    gpu_resource = serializers.CharField()
    gpu_memory = QuantityField(format_memory, allow_null=True, help_text="Of each GPU, where its node does not say.")
    device_class = serializers.SerializerMethodField(help_text="Null unless the pool's GPUs come from DRA.")
    topology = serializers.ListField(child=serializers.CharField(), help_text="Node label keys, the widest first.")
    gpu_sharing = serializers.BooleanField(help_text="Whether workloads of one project may share a GPU.")
    tolerations = serializers.ListField(child=serializers.DictField())
    runtime_class = serializers.SerializerMethodField()
    env = serializers.DictField(
        child=serializers.CharField(), help_text="Each value is ******** unless the caller is a site administrator."
    )
    annotations = serializers.DictField(child=serializers.CharField())
    pod_patch = serializers.DictField(allow_null=True, help_text="Null unless the caller is a site administrator.")
    nodes = serializers.IntegerField(source="node_count", allow_null=True)
    nodes_per_domain = serializers.ListField(child=serializers.IntegerField())
    node = ResourcesSerializer(source="declared_node", allow_null=True)
    uncharged = UnchargedSerializer(source="*")
    start_timeout = QuantityField(format_duration)
    pull_timeout = QuantityField(format_duration)
    node_lost_timeout = QuantityField(format_duration)
    grace_period = QuantityField(format_duration)
    max_grace_period = QuantityField(format_duration)
    min_runtime = QuantityField(format_duration)
    hold_after = QuantityField(format_duration)
    max_nodes = serializers.IntegerField(allow_null=True)
    scale_up_timeout = QuantityField(format_duration)
    gang_timeout = QuantityField(format_duration)
    idle_timeout = QuantityField(format_duration)
    home = HomeSerializer(source="*")
    fabric = serializers.DictField()
    pod_security = serializers.CharField()
    instance_metadata = serializers.CharField(
        help_text="Whether workloads may reach their cloud node's metadata service: closed or open."
    )
    borrowing_half_life = QuantityField(format_duration)
    retry_backoff = QuantityField(format_duration)
    set_aside_after = serializers.IntegerField()
    price = serializers.FloatField(allow_null=True)
    earlier_price = serializers.FloatField(allow_null=True)
    idle_gpus = IdleGpusSerializer(source="*")
    archived = serializers.BooleanField(help_text="An archived pool has no nodes and no quotas, but keeps its usage.")

    def get_device_class(self, pool: Pool) -> str | None:
        return pool.device_class or None

    def get_runtime_class(self, pool: Pool) -> str | None:
        return pool.runtime_class or None

    def to_representation(self, pool: Pool) -> dict[str, Any]:
        """A proxy's password is a usual part of either. Without a request, the result is for the portal's own use."""
        fields = super().to_representation(pool)
        if "request" in self.context and not principal_of(self.context["request"]).is_administrator:
            fields |= {"env": dict.fromkeys(pool.env, HIDDEN), "pod_patch": None}
        return fields


def _has_quota_for(scope_ids: list[int], principal: Principal) -> Q:
    visible = Scope.objects.visible_to(principal).filter(pk__in=scope_ids)
    return Q(pk__in=Quota.objects.filter(scope__in=visible).values("pool"))


class PoolViewSet(RenamableViewSet):
    queryset = Pool.objects.select_related("cluster")
    serializer_class = PoolSerializer
    noun = "pool"
    spec_class = PoolSpec
    save = save_pool
    filter_sets = {
        "list": NAMED_FILTERS.extended_with(
            None, cluster=IN_CLUSTER, archived=IS_ARCHIVED, **scope_filters(_has_quota_for)
        )
    }
