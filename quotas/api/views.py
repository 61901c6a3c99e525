"""Clusters, pools, departments and projects. They are shown as the site file has them."""

from functools import cached_property
from typing import Any

from django.db.models import Prefetch, Q
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from quotas.api.renaming import RenamableResource
from quotas.models import Cluster, Node, Pool, Quota
from quotas.models.windows import Conditions
from quotas.scheduler.resources import Resources
from quotas.selectors.unmanaged_pods import unmanaged_for
from quotas.services.branch_members import save_branch_with_members
from quotas.services.pools import save_cluster, save_pool
from quotas.specs.organisation import ClusterSpec, DepartmentSpec, PoolSpec, ProjectSpec
from tenants.api.base import Formatted, ListViewSet, NamedResource, NamedSerializer, query, unpaged, whole_list
from tenants.api.filters import (
    BY_NAME,
    IN_POOL,
    NAMED,
    Filter,
    FilterSet,
    WholeQuery,
    called,
    holding,
    placed,
    whether,
)
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope
from tenants.services.members import members_of
from turnwell.errors import Conflict, NotFound, quoted
from turnwell.quantities import format_cpu, format_duration, format_memory


class ResourcesSerializer(serializers.Serializer[Resources]):
    gpus = serializers.IntegerField()
    cpu = Formatted(format_cpu, allow_null=True)
    memory = Formatted(format_memory, allow_null=True)


class PrometheusSerializer(serializers.Serializer[Cluster]):
    url = serializers.SerializerMethodField()
    token = serializers.CharField(source="prometheus_token.name", allow_null=True)

    def get_url(self, cluster: Cluster) -> str | None:
        return cluster.prometheus_url or None


class ClusterSerializer(NamedSerializer):
    address = serializers.CharField()
    prometheus = PrometheusSerializer(source="*")
    activity_error = serializers.CharField(help_text="Why the last reading of its GPUs' activity gave nothing.")
    seen_at = serializers.DateTimeField(allow_null=True)
    trouble = serializers.CharField()

    passing = "seen_at", "trouble"

    def get_fields(self) -> dict[str, Any]:
        # A serializer has an attribute of its own called `context`.
        return super().get_fields() | {"context": serializers.CharField()}


class UnchargedSerializer(serializers.Serializer[Pool]):
    cpu = Formatted(format_cpu, source="uncharged_cpu", allow_null=True)
    memory = Formatted(format_memory, source="uncharged_memory", allow_null=True)


class HomeSerializer(serializers.Serializer[Pool]):
    storage_class = serializers.SerializerMethodField()
    size = Formatted(format_memory, source="home_size")

    def get_storage_class(self, pool: Pool) -> str | None:
        return pool.home_storage_class or None


class IdleGpusSerializer(serializers.Serializer[Pool]):
    below = serializers.IntegerField(source="idle_gpus_below")
    warn_after = Formatted(format_duration, source="idle_gpus_warn_after", allow_null=True)
    stop_after = Formatted(format_duration, source="idle_gpus_stop_after", allow_null=True)


class PoolSerializer(NamedSerializer):
    cluster = serializers.CharField(source="cluster.name")
    selector = serializers.DictField(child=serializers.CharField())
    gpu_resource = serializers.CharField()
    tolerations = serializers.ListField(child=serializers.DictField())
    nodes = serializers.IntegerField(source="node_count", allow_null=True)
    node = ResourcesSerializer(source="declared_node", allow_null=True)
    uncharged = UnchargedSerializer(source="*")
    start_timeout = Formatted(format_duration)
    pull_timeout = Formatted(format_duration)
    node_lost_timeout = Formatted(format_duration)
    grace_period = Formatted(format_duration)
    max_grace_period = Formatted(format_duration)
    min_runtime = Formatted(format_duration)
    hold_after = Formatted(format_duration)
    max_nodes = serializers.IntegerField(allow_null=True)
    scale_up_timeout = Formatted(format_duration)
    gang_timeout = Formatted(format_duration)
    idle_timeout = Formatted(format_duration)
    home = HomeSerializer(source="*")
    fabric = serializers.DictField()
    pod_security = serializers.CharField()
    instance_metadata = serializers.CharField(
        help_text="Whether workloads may reach their cloud node's metadata service: closed or open."
    )
    borrowing_half_life = Formatted(format_duration)
    retry_backoff = Formatted(format_duration)
    set_aside_after = serializers.IntegerField()
    price = serializers.FloatField(allow_null=True)
    earlier_price = serializers.FloatField(allow_null=True)
    idle_gpus = IdleGpusSerializer(source="*")
    archived = serializers.BooleanField(help_text="It then has no nodes and no quotas. Its usage stays readable.")


class NodeSerializer(serializers.Serializer[Node]):
    name = serializers.CharField()
    cluster = serializers.CharField(source="cluster.name")
    pool = serializers.CharField(source="pool.name", allow_null=True)
    condition = serializers.SerializerMethodField()
    capacity = ResourcesSerializer(allow_null=True)
    labels = serializers.SerializerMethodField(help_text="Null unless the caller is a site administrator.")

    editable = "name", "cluster", "pool"

    def get_labels(self, node: Node) -> dict[str, str] | None:
        return node.labels if principal_of(self.context["request"]).is_administrator else None

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions()

    def get_condition(self, node: Node) -> str:
        return self.conditions.of(node)


class UnmanagedPodSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    project = serializers.CharField(source="project.name")
    namespace = serializers.CharField(source="project.namespace")
    pool = serializers.CharField(source="pool.name")
    node = serializers.CharField()
    gpus = serializers.IntegerField(source="resources.gpus")


class QuotaSerializer(serializers.Serializer[Quota]):
    guaranteed = serializers.IntegerField()
    limit = serializers.IntegerField(allow_null=True)
    weight = serializers.FloatField()
    rank = serializers.IntegerField()


def _as_in_the_file(entry: str) -> dict[str, Any]:
    return {"anyOf": [{"$ref": f"#/components/schemas/{entry}"}, {"type": "null"}]}


class BranchSerializer(NamedSerializer):
    quota = serializers.SerializerMethodField()
    approval = serializers.SerializerMethodField()
    policy = serializers.SerializerMethodField()
    budget = serializers.SerializerMethodField()
    archived = serializers.BooleanField()
    run_as = serializers.DictField()
    members = serializers.SerializerMethodField(
        help_text="Those with a role on it itself. Null if the caller may not see them."
    )

    @extend_schema_field(
        {"anyOf": [{"type": "array", "items": {"$ref": "#/components/schemas/MemberEntry"}}, {"type": "null"}]}
    )
    def get_members(self, scope: Scope) -> list[dict[str, str]] | None:
        request = self.context.get("request")
        if not (request and principal_of(request).can(Permission.VIEW, scope)):
            return None
        return members_of(scope)

    @extend_schema_field(serializers.DictField(child=QuotaSerializer()))
    def get_quota(self, scope: Scope) -> dict[str, Any]:
        return {quota.pool.name: QuotaSerializer(quota).data for quota in scope.quotas.all() if not quota.is_temporary}

    @extend_schema_field(_as_in_the_file("ApprovalEntry"))
    def get_approval(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("approval") or None

    @extend_schema_field(_as_in_the_file("PolicyEntry"))
    def get_policy(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("policy") or None

    @extend_schema_field(_as_in_the_file("BudgetEntry"))
    def get_budget(self, scope: Scope) -> dict[str, Any] | None:
        return scope.settings_under("budget") or None


class DepartmentSerializer(BranchSerializer):
    def get_fields(self) -> dict[str, Any]:
        # A serializer has an attribute of its own called `parent`.
        return super().get_fields() | {"parent": serializers.SerializerMethodField()}

    def get_parent(self, scope: Scope) -> str | None:
        return scope.parent.name_if(Scope.Kind.DEPARTMENT) if scope.parent else None


class ProjectSerializer(BranchSerializer):
    department = serializers.CharField(source="parent.name")
    namespace = serializers.SerializerMethodField()

    def get_namespace(self, scope: Scope) -> str | None:
        return scope.namespace or None


def _with_quota_of(scopes: list[int], principal: Principal) -> Q:
    seen = Scope.objects.visible_to(principal).filter(pk__in=scopes)
    return Q(pk__in=Quota.objects.filter(scope__in=seen).values("pool"))


_IN_CLUSTER = called("Only those in this cluster.", "cluster__name")
_ARCHIVED = whether("Whether it is archived.", Q(archived=True))


class Clusters(NamedResource):
    queryset = Cluster.objects.select_related("prometheus_token")
    serializer_class = ClusterSerializer
    noun, entry, save = "cluster", ClusterSpec, save_cluster


class Pools(RenamableResource):
    queryset = Pool.objects.select_related("cluster")
    serializer_class = PoolSerializer
    noun, entry, save = "pool", PoolSpec, save_pool
    selections = {"list": NAMED.plus(None, cluster=_IN_CLUSTER, archived=_ARCHIVED, **placed(_with_quota_of))}


class Nodes(ListViewSet):
    queryset = Node.objects.select_related("cluster", "pool")
    serializer_class = NodeSerializer
    lookup_field, lookup_value_regex = "name", "[^/]+"
    selections = {"list": FilterSet({"q": holding("name", "name"), "pool": IN_POOL, "cluster": _IN_CLUSTER}, BY_NAME)}

    @extend_schema(parameters=[OpenApiParameter("cluster", description="Needed where two have a node of that name.")])
    def retrieve(self, request: Request, name: str) -> Response:
        rows, cluster = self.get_queryset().filter(name__iexact=name), request.GET.get("cluster")
        if not (found := list(rows.filter(cluster__name__iexact=cluster) if cluster else rows)):
            raise NotFound(f"There is no node {quoted(name)}, or you may not see it.")
        if len(found) > 1:
            clusters = ", ".join(sorted(each.cluster.name for each in found))
            raise Conflict(f"Several clusters have a node {quoted(name)}. Give `cluster`: one of {clusters}.")
        return self.show(found[0])


class UnmanagedPods(APIView):
    """GPU pods that others have started in projects' bound namespaces."""

    @extend_schema(
        summary="List unmanaged pods", responses=whole_list(UnmanagedPodSerializer), parameters=[query(WholeQuery)]
    )
    def get(self, request: Request) -> Response:
        principal, asked = principal_of(request), WholeQuery.of(request.GET)
        is_inside = asked.branch(principal)
        pods = [
            pod
            for pod in unmanaged_for(principal)
            if is_inside(pod.project) and asked.has_pool(pod.pool.name) and asked.finds(pod.name)
        ]
        return unpaged(UnmanagedPodSerializer, pods)


_BRANCHES = Scope.objects.select_related("parent").prefetch_related(
    Prefetch("quotas", Quota.objects.select_related("pool")), Prefetch("grants", Grant.objects.in_full())
)
_OF_BRANCHES = NAMED.plus(
    department=placed("pk")["department"],
    pool=Filter(
        "Only those with a quota in this pool.",
        lambda name, _: Q(pk__in=Quota.objects.filter(pool__name__iexact=name).values("scope")),
    ),
    archived=_ARCHIVED,
)


class Departments(RenamableResource):
    queryset = _BRANCHES.departments()
    serializer_class = DepartmentSerializer
    noun, entry, save = "department", DepartmentSpec, save_branch_with_members
    selections = {"list": _OF_BRANCHES}


class Projects(RenamableResource):
    queryset = _BRANCHES.projects()
    serializer_class = ProjectSerializer
    noun, entry, save = "project", ProjectSpec, save_branch_with_members
    selections = {"list": _OF_BRANCHES}
