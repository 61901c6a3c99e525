"""The endpoints for a workload's metrics and checkpoints."""

from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from core.http.serializers import unpaged_response, unpaged_schema
from experiments.api.serializers import (
    CheckpointSerializer,
    CurveSerializer,
    MemberSerializer,
    SeriesSerializer,
    VersionSerializer,
)
from experiments.metrics.curves import build_curve
from experiments.models import Series
from experiments.registry.services import register_checkpoint
from experiments.selectors.filters import CHECKPOINT_FILTERS
from experiments.services.checkpoints import delete_checkpoint
from experiments.services.downloads import checkpoint_response
from experiments.specs.experiments import CheckpointFilter
from experiments.specs.metrics import CurveQuery
from experiments.specs.registry import Registration
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, scope_filters, search_filter
from tenants.auth.callers import principal_of
from turnwell.errors import NotFound, unknown_name_message
from workloads.models import Checkpoint, Workload
from workloads.storage.downloads import checkpoint_members
from workloads.storage.runs import lock_checkpoints

TAR_RESPONSES = {(200, "application/octet-stream"): bytes}
_METRIC_FILTERS = FilterSet({"q": search_filter("name", "key")})


def _visible_series(request: Request, key: str) -> QuerySet[Series]:
    workload = Workload.objects.visible_to(principal_of(request)).fetch(key)
    return Series.objects.filter(run__workload=workload).select_related("run").order_by("run", "key")


class MetricListView(BaseAPIView):
    """Each metric with its last point. MLflow's `get_metric_history` gives all points."""

    @extend_schema(
        summary="List a workload's metrics",
        responses=unpaged_schema(SeriesSerializer),
        parameters=[OpenApiParameter("q", description=_METRIC_FILTERS.filters["q"].description)],
    )
    def get(self, request: Request, id: str) -> Response:
        return unpaged_response(
            SeriesSerializer,
            _METRIC_FILTERS.filter_queryset(_visible_series(request, id), request.GET, principal_of(request)),
        )


class MetricCurveView(BaseAPIView):
    """About a thousand points at most, from step `start` to `end`, with the extremes of every stretch."""

    @extend_schema(
        summary="Get a metric's curve",
        responses=CurveSerializer,
        parameters=[
            spec_parameters(CurveQuery),
            OpenApiParameter("metric", required=True, description="The metric's name."),
        ],
    )
    def get(self, request: Request, id: str) -> Response:
        query = CurveQuery.parse(request.GET.dict())
        rows = _visible_series(request, id)
        series = rows.filter(key=query.metric).first()
        if not series:
            raise NotFound(unknown_name_message("metric", query.metric, rows.values_list("key", flat=True)))
        series.require_points()
        return Response(CurveSerializer(build_curve(series, query.start, query.end)).data)


class CheckpointViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Checkpoint.objects.select_related("run")
    serializer_class = CheckpointSerializer
    lookup_field = "key"
    lookup_url_kwarg = "id"
    filter_sets = {
        "list": replace(
            CHECKPOINT_FILTERS.extended_with(None, **scope_filters("run__workload__project")),
            view_spec=CheckpointFilter,
        )
    }

    def lock(self, checkpoint: Checkpoint) -> None:
        lock_checkpoints(checkpoint.run)

    def get_object(self) -> Checkpoint:
        return self.get_queryset().fetch(self.kwargs["id"])

    def filter_queryset(self, queryset: QuerySet[Any, Any]) -> QuerySet[Any, Any]:
        key = CheckpointFilter.parse(self.view_parameters).workload
        return (
            queryset.filter(run__workload=Workload.objects.visible_to(self.principal).fetch(key)) if key else queryset
        )

    def destroy(self, request: Request, id: str) -> Response:
        delete_checkpoint(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="List a checkpoint's files", responses=unpaged_schema(MemberSerializer))
    @action(detail=True)
    def files(self, request: Request, id: str) -> Response:
        return unpaged_response(MemberSerializer, checkpoint_members(self.get_object()))

    @extend_schema(summary="Download a checkpoint as a tar", responses=TAR_RESPONSES)
    @action(detail=True)
    def download(self, request: Request, id: str) -> StreamingHttpResponse:
        return checkpoint_response(request, self.principal, self.get_object())

    @extend_schema(
        summary="Register a checkpoint as a model's version", request=Registration, responses={201: VersionSerializer}
    )
    @action(detail=True, methods=["post"])
    def register(self, request: Request, id: str) -> Response:
        """Makes it the next version of a model in its project. The model is made if there is none."""
        version = register_checkpoint(self.principal, self.get_object(), Registration.parse(request.data))
        return Response(VersionSerializer(version, context={"request": request}).data, 201)
