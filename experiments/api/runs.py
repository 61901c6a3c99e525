"""The endpoints for runs and their artifacts, for callers without an MLflow client."""

from django.db.models import Q
from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.downloads import download_response
from core.http.ordering import NAME_ORDER
from core.http.serializers import serializer_response, unpaged_response, unpaged_schema
from experiments.api.serializers import RunSerializer, WholeRunSerializer
from experiments.services.downloads import require_file_access
from experiments.specs.artifact_paths import artifact_path
from tenants.api.base import ListViewSet
from tenants.api.filters import Filter, FilterSet, scope_filters, search_filter
from workloads.api.data import BINARY_RESPONSES, FileSerializer
from workloads.models import Run
from workloads.storage.stores import RunFiles

_PATH_PARAMETER = OpenApiParameter(
    "path", description="It starts with `artifacts`, which is the default, or with `models`."
)


class RunViewSet(ListViewSet):
    queryset = Run.objects.select_related("workload__project").prefetch_related("logged_models")
    serializer_class = RunSerializer
    lookup_field = "key"
    lookup_url_kwarg = "id"
    filter_sets = {
        "list": FilterSet(
            {
                "q": search_filter("name", "name"),
                "workload": Filter(
                    "Only those of the workload with this id.", lambda key, _: Q(workload__key=key.lower())
                ),
                **scope_filters("workload__project"),
            },
            NAME_ORDER,
        )
    }

    def get_object(self) -> Run:
        return self.get_queryset().fetch(self.kwargs["id"])

    @property
    def requested_path(self) -> str:
        return artifact_path(self.request.GET.get("path", ""))

    @extend_schema(responses=WholeRunSerializer)
    def retrieve(self, request: Request, id: str) -> Response:
        return serializer_response(WholeRunSerializer(self.get_object()))

    @extend_schema(
        summary="List a run's artifacts", parameters=[_PATH_PARAMETER], responses=unpaged_schema(FileSerializer)
    )
    @action(detail=True)
    def artifacts(self, request: Request, id: str) -> Response:
        """Lists one folder. The list is empty where there is no such folder."""
        return unpaged_response(FileSerializer, RunFiles(self.get_object()).children(self.requested_path))

    @extend_schema(summary="Download an artifact", parameters=[_PATH_PARAMETER], responses=BINARY_RESPONSES)
    @action(detail=True)
    def artifact(self, request: Request, id: str) -> StreamingHttpResponse:
        run = self.get_object()
        require_file_access(self.principal, run)
        return download_response(request, self.requested_path, *RunFiles(run).read(self.requested_path))
