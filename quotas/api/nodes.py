"""The API of nodes, which can only be read."""

from functools import cached_property

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import NAME_ORDER
from core.http.serializers import GpusField
from quotas.api.filters import IN_CLUSTER
from quotas.api.pools import ResourcesSerializer
from quotas.models import Node
from quotas.models.windows import NodeConditions
from quotas.scheduler.slices import SliceCount
from tenants.api.base import ListViewSet
from tenants.api.filters import POOL_FILTER, FilterSet, search_filter
from tenants.auth.callers import principal_of
from turnwell.errors import Conflict, NotFound, quoted


class SliceSerializer(serializers.Serializer[SliceCount]):
    name = serializers.CharField(source="kind.noun")
    resource = serializers.CharField(source="kind.resource", help_text="What a pod asks Kubernetes for.")
    count = serializers.IntegerField(source="amount")
    gpus = GpusField(source="kind.part", help_text="The part of a GPU that each counts as.")


class NodeSerializer(serializers.Serializer[Node]):
    name = serializers.CharField()
    cluster = serializers.CharField(source="cluster.name")
    pool = serializers.CharField(source="pool.name", allow_null=True)
    condition = serializers.SerializerMethodField()
    capacity = ResourcesSerializer(allow_null=True, help_text="Unhealthy GPUs are included, and slices as their part.")
    slices = SliceSerializer(source="slice_counts", many=True, help_text="Its MIG slices and replicas, by kind.")
    unhealthy_gpus = GpusField(help_text="The GPUs that the node has, but does not offer for now.")
    labels = serializers.SerializerMethodField(help_text="Null unless the caller is a site administrator.")

    etag_fields = "name", "cluster", "pool"

    def get_labels(self, node: Node) -> dict[str, str] | None:
        return node.labels if principal_of(self.context["request"]).is_administrator else None

    @cached_property
    def conditions(self) -> NodeConditions:
        return NodeConditions()

    def get_condition(self, node: Node) -> str:
        return self.conditions.condition_for(node)


class NodeViewSet(ListViewSet):
    queryset = Node.objects.select_related("cluster", "pool")
    serializer_class = NodeSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"
    filter_sets = {
        "list": FilterSet({"q": search_filter("name", "name"), "pool": POOL_FILTER, "cluster": IN_CLUSTER}, NAME_ORDER)
    }

    @extend_schema(parameters=[OpenApiParameter("cluster", description="Needed where two have a node of that name.")])
    def retrieve(self, request: Request, name: str) -> Response:
        nodes = self.get_queryset().filter(name__iexact=name)
        cluster = request.GET.get("cluster")
        if cluster:
            nodes = nodes.filter(cluster__name__iexact=cluster)
        if not nodes:
            raise NotFound(f"There is no node {quoted(name)}, or you may not see it.")
        if len(nodes) > 1:
            clusters = ", ".join(sorted(node.cluster.name for node in nodes))
            raise Conflict(f"Several clusters have a node {quoted(name)}. Give `cluster`: one of {clusters}.")
        return self.row_response(nodes[0])
