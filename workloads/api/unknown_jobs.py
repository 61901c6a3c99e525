"""Jobs in a cluster of which the portal has no record."""

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.handlers import calls_out
from core.http.routes import ID_PATTERN
from core.http.serializers import string_list_field
from tenants.api.base import AdministratorView, ListViewSet
from tenants.api.filters import FilterSet, search_filter
from workloads.models import UnknownJob
from workloads.services.unknown_jobs import delete_unknown_job


class UnknownJobSerializer(serializers.Serializer[UnknownJob]):
    id = serializers.CharField(source="pk")
    name = serializers.CharField()
    cluster = serializers.CharField(source="cluster.name")
    namespace = serializers.CharField()
    workload = serializers.CharField(source="workload.key", allow_null=True, help_text="Null if that is unknown too.")
    state = serializers.CharField(help_text="pending, running, succeeded, failed or stopping.")
    nodes = string_list_field()
    gpus = serializers.IntegerField(help_text="The GPUs that the Job holds now.")
    created_at = serializers.DateTimeField()


@extend_schema_view(
    list=extend_schema(summary="List unknown Jobs"), retrieve=extend_schema(summary="Get an unknown Job")
)
class UnknownJobViewSet(AdministratorView, mixins.RetrieveModelMixin, ListViewSet):
    """Jobs with this portal's label of which it has no record, as after a restore. It never deletes one itself."""

    queryset = UnknownJob.objects.with_related()
    serializer_class = UnknownJobSerializer
    lookup_value_regex = ID_PATTERN
    filter_sets = {"list": FilterSet({"q": search_filter("name or namespace", "name", "namespace")})}

    @extend_schema(summary="Delete an unknown Job")
    @calls_out
    def destroy(self, request: Request, pk: str) -> Response:
        """Its pods are stopped, and their output is lost. It stays in the list until they have gone."""
        delete_unknown_job(self.principal, self.get_object())
        return Response(status=204)
