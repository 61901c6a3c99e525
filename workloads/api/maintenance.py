"""Maintenance windows, and what they do to running work."""

from django.db.models import Q
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.routes import ID_PATTERN
from core.http.serializers import GpusField, string_list_field
from quotas.api.periods import PERIOD_FILTERS, PeriodSerializer
from quotas.api.unmanaged_pods import UnmanagedPodSerializer
from quotas.models import Window
from quotas.specs.periods import WindowSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import Filter
from tenants.auth.callers import principal_of
from workloads.models import Workload
from workloads.services import maintenance


class WindowSerializer(PeriodSerializer):
    nodes = string_list_field()
    drain = serializers.BooleanField()
    automatic = serializers.BooleanField(source="is_automatic", help_text="The node was set aside for its failures.")
    reason = serializers.SerializerMethodField()  # type: ignore[assignment]
    detail = serializers.CharField(source="description")

    def get_reason(self, window: Window) -> str:
        return window.reason_for(principal_of(self.context["request"]))


class AffectedSerializer(serializers.Serializer[Workload]):
    id = serializers.CharField(source="key")
    name = serializers.CharField()
    project = serializers.CharField(source="project.name")
    requester = serializers.CharField(source="requester.name")
    gpus = GpusField(source="total_gpus")


class ImpactSerializer(serializers.Serializer[maintenance.WindowImpact]):
    effects = string_list_field()
    stops = AffectedSerializer(many=True, help_text="What is there now, and would be stopped or has yet to exit.")
    goes_on = AffectedSerializer(many=True)
    unmanaged = UnmanagedPodSerializer(many=True)


@extend_schema_view(
    list=extend_schema(summary="List maintenance windows"), retrieve=extend_schema(summary="Get a maintenance window")
)
class MaintenanceViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """Windows in which nodes are drained, or a pool is paused."""

    queryset = Window.objects.with_related()
    serializer_class = WindowSerializer
    lookup_value_regex = ID_PATTERN
    filter_sets = {
        "list": PERIOD_FILTERS.extended_with(
            q=Filter(  # automatic reasons are left out, since they name other people's workloads
                "Text in its nodes' names, or in the reason that a person gave.",
                lambda text, _: Q(nodes__icontains=text) | Q(reason__icontains=text, is_automatic=False),
            )
        )
    }

    @extend_schema(summary="Drain nodes or pause a pool", request=WindowSpec)
    def create(self, request: Request) -> Response:
        return self.row_response(maintenance.open_window(self.principal, WindowSpec.parse(request.data)), 201)

    @extend_schema(summary="Ask what a window would stop", request=WindowSpec, responses=ImpactSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        return Response(
            ImpactSerializer(maintenance.preview_window(self.principal, WindowSpec.parse(request.data))).data
        )

    @extend_schema(summary="Get what a window stops", responses=ImpactSerializer)
    @action(detail=True)
    def impact(self, request: Request, pk: str) -> Response:
        return Response(ImpactSerializer(maintenance.impact_of(self.principal, self.get_object())).data)

    @extend_schema(summary="End a maintenance window", request=None)
    @action(detail=True, methods=["post"])
    def end(self, request: Request, pk: str) -> Response:
        """Puts the nodes back now, or cancels a window that has not begun."""
        return self.row_response(maintenance.end_window(self.principal, self.get_object()))
