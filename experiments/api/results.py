"""What a workload has reported and stored."""

from dataclasses import replace
from typing import Any

from django.db.models import Q
from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from experiments.api.serializers import (
    CheckpointSerializer,
    CurveSerializer,
    MemberSerializer,
    SeriesSerializer,
    VersionSerializer,
)
from experiments.metrics.curves import curve_of
from experiments.models import Series
from experiments.registry.downloads import checkpoint_response
from experiments.registry.services import register_checkpoint
from experiments.services.checkpoints import delete_checkpoint
from experiments.specs.experiments import CheckpointFilter, CurveQuery, Registration
from tenants.api.base import ListViewSet, query, unpaged, whole_list
from tenants.api.filters import BY_NAME, FilterSet, among, by, holding, placed
from tenants.auth.callers import principal_of
from turnwell.errors import NotFound, unknown
from workloads.models import Checkpoint, Workload
from workloads.storage.downloads import members_of
from workloads.storage.runs import lock_checkpoints

TAR = {(200, "application/octet-stream"): bytes}
_STATES = {
    "complete": Q(is_complete=True, held_back=""),
    "provisional": Q(is_complete=False, held_back=""),
    "incomplete": ~Q(held_back=""),
}
CHECKPOINTS = FilterSet(
    {
        "q": holding("name", "name"),
        "state": among(list(_STATES), _STATES.__getitem__),
    },
    BY_NAME
    | {name: by(name) for name in ("size", "written_at")}
    | {name: by(name, is_nullable=True) for name in ("step", "metric")},
)
_METRICS = FilterSet({"q": holding("name", "key")})


def _series(request: Request, key: str) -> Any:
    workload = Workload.objects.visible_to(principal_of(request)).fetch(key)
    return Series.objects.filter(run__workload=workload).select_related("run").order_by("run", "key")


class Metrics(APIView):
    """Each metric with its last point. MLflow's `get_metric_history` gives all points."""

    @extend_schema(
        summary="List a workload's metrics",
        responses=whole_list(SeriesSerializer),
        parameters=[OpenApiParameter("q", description=_METRICS.filters["q"].about)],
    )
    def get(self, request: Request, id: str) -> Response:
        return unpaged(SeriesSerializer, _METRICS.narrowed(_series(request, id), request.GET, principal_of(request)))


class MetricCurve(APIView):
    """About a thousand points at most, from step `start` to `end`, with the extremes of every stretch."""

    @extend_schema(
        summary="Get a metric's curve",
        responses=CurveSerializer,
        parameters=[query(CurveQuery), OpenApiParameter("metric", required=True, description="Its name.")],
    )
    def get(self, request: Request, id: str) -> Response:
        asked, rows = CurveQuery.parse(request.GET.dict()), _series(request, id)
        if not (series := rows.filter(key=asked.metric).first()):
            raise NotFound(unknown("metric", asked.metric, rows.values_list("key", flat=True)))
        series.require_points()
        return Response(CurveSerializer(curve_of(series, asked.start, asked.end)).data)


class Checkpoints(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Checkpoint.objects.select_related("run")
    serializer_class = CheckpointSerializer
    lookup_field, lookup_url_kwarg = "key", "id"
    selections = {"list": replace(CHECKPOINTS.plus(None, **placed("run__workload__project")), own=CheckpointFilter)}

    def lock(self, checkpoint: Checkpoint) -> None:
        lock_checkpoints(checkpoint.run)

    def get_object(self) -> Checkpoint:
        return self.get_queryset().fetch(self.kwargs["id"])

    def filter_queryset(self, queryset: Any) -> Any:
        key = CheckpointFilter.parse(self.filters).workload
        return (
            queryset.filter(run__workload=Workload.objects.visible_to(self.principal).fetch(key)) if key else queryset
        )

    def destroy(self, request: Request, id: str) -> Response:
        delete_checkpoint(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="List a checkpoint's files", responses=whole_list(MemberSerializer))
    @action(detail=True)
    def files(self, request: Request, id: str) -> Response:
        return unpaged(MemberSerializer, members_of(self.get_object()))

    @extend_schema(summary="Download a checkpoint as a tar", responses=TAR)
    @action(detail=True)
    def download(self, request: Request, id: str) -> StreamingHttpResponse:
        return checkpoint_response(request._request, self.principal, self.get_object())

    @extend_schema(
        summary="Register a checkpoint as a model's version", request=Registration, responses={201: VersionSerializer}
    )
    @action(detail=True, methods=["post"])
    def register(self, request: Request, id: str) -> Response:
        """Makes it the next version of a model in its project. The model is made if there is none."""
        version = register_checkpoint(self.principal, self.get_object(), Registration.parse(request.data))
        return Response(VersionSerializer(version, context={"request": request}).data, 201)
