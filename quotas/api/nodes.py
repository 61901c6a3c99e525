from functools import cached_property

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import NAME_ORDER
from quotas.api.filters import IN_CLUSTER
from quotas.api.pools import ResourcesSerializer
from quotas.models import Node
from quotas.models.windows import NodeConditions
from tenants.api.base import ListViewSet
from tenants.api.filters import POOL_FILTER, FilterSet, search_filter
from tenants.auth.callers import principal_of
from turnwell.errors import Conflict, NotFound, quoted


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
    def conditions(self) -> NodeConditions:
        return NodeConditions()

    def get_condition(self, node: Node) -> str:
        return self.conditions.condition_for(node)


class NodeViewSet(ListViewSet):
    queryset = Node.objects.select_related("cluster", "pool")
    serializer_class = NodeSerializer
    lookup_field, lookup_value_regex = "name", "[^/]+"
    selections = {
        "list": FilterSet({"q": search_filter("name", "name"), "pool": POOL_FILTER, "cluster": IN_CLUSTER}, NAME_ORDER)
    }

    @extend_schema(parameters=[OpenApiParameter("cluster", description="Needed where two have a node of that name.")])
    def retrieve(self, request: Request, name: str) -> Response:
        rows, cluster = self.get_queryset().filter(name__iexact=name), request.GET.get("cluster")
        if not (found := list(rows.filter(cluster__name__iexact=cluster) if cluster else rows)):
            raise NotFound(f"There is no node {quoted(name)}, or you may not see it.")
        if len(found) > 1:
            clusters = ", ".join(sorted(each.cluster.name for each in found))
            raise Conflict(f"Several clusters have a node {quoted(name)}. Give `cluster`: one of {clusters}.")
        return self.show(found[0])
