"""MLflow's runs with their artifacts, for those who hold no MLflow client."""

from django.db.models import Q
from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.downloads import download
from experiments.api.serializers import RunSerializer, WholeRunSerializer
from experiments.metrics.artifact_paths import artifact_path
from experiments.registry.downloads import require_files
from tenants.api.base import ListViewSet, shown, unpaged, whole_list
from tenants.api.filters import BY_NAME, Filter, FilterSet, holding, placed
from workloads.api.data import BYTES, FileSerializer
from workloads.models import Run
from workloads.storage.stores import RunFiles

_PATH = OpenApiParameter("path", description="It starts with `artifacts`, which is the default, or with `models`.")


class Runs(ListViewSet):
    queryset = Run.objects.select_related("workload__project").prefetch_related("logged_models")
    serializer_class = RunSerializer
    lookup_field, lookup_url_kwarg = "key", "id"
    selections = {
        "list": FilterSet(
            {
                "q": holding("name", "name"),
                "workload": Filter(
                    "Only those of the workload with this id.", lambda key, _: Q(workload__key=key.lower())
                ),
                **placed("workload__project"),
            },
            BY_NAME,
        )
    }

    def get_object(self) -> Run:
        return self.get_queryset().fetch(self.kwargs["id"])

    @property
    def inner_path(self) -> str:
        return artifact_path(self.request.GET.get("path", ""))

    @extend_schema(responses=WholeRunSerializer)
    def retrieve(self, request: Request, id: str) -> Response:
        return shown(WholeRunSerializer(self.get_object()))

    @extend_schema(summary="List a run's artifacts", parameters=[_PATH], responses=whole_list(FileSerializer))
    @action(detail=True)
    def artifacts(self, request: Request, id: str) -> Response:
        """What is in one folder. The list is empty where there is no such folder."""
        return unpaged(FileSerializer, RunFiles(self.get_object()).children(self.inner_path))

    @extend_schema(summary="Download an artifact", parameters=[_PATH], responses=BYTES)
    @action(detail=True)
    def artifact(self, request: Request, id: str) -> StreamingHttpResponse:
        require_files(self.principal, run := self.get_object())
        return download(request._request, self.inner_path, *RunFiles(run).read(self.inner_path))
