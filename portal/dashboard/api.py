"""What the dashboard and the home page show, for scripts."""

from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from core.http.serializers import GpusField, serializer_response, unpaged_response, unpaged_schema
from portal.dashboard.attention import AttentionFinder, AttentionItem, AttentionKind
from portal.dashboard.checklist import ChecklistStep, checklist_steps
from quotas.api.pools import ResourcesSerializer
from quotas.models import Pool
from quotas.selectors.pool_suggestions import suggest_pools
from tenants.api.filters import SummaryQuery
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Installation
from tenants.services.installation import change_installation
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from turnwell.schema import Flag, Spec
from workloads.selectors.node_map import build_node_map
from workloads.selectors.offers import offers_in, suggested_projects
from workloads.selectors.usage import usage_for
from workloads.services.platforms import recognise_platforms


class ItemSerializer(serializers.Serializer[AttentionItem]):
    kind = serializers.CharField(help_text=f"One of {', '.join(AttentionKind)}.")
    detail = serializers.CharField()
    url = serializers.CharField(help_text="A page of the portal.")


class AttentionView(BaseAPIView):
    """What the caller should act on, the most pressing first."""

    @extend_schema(
        summary="List what needs attention",
        responses=unpaged_schema(ItemSerializer),
        parameters=[spec_parameters(ScopedSpec)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        within = resolve_scope(principal, ScopedSpec.parse(filter_parameters(request)))
        items = AttentionFinder(principal, usage_for(principal), within).find_items()
        return unpaged_response(ItemSerializer, items)


class StepSerializer(serializers.Serializer[ChecklistStep]):
    name = serializers.CharField()
    title = serializers.CharField()
    detail = serializers.CharField()
    url = serializers.CharField()
    done = serializers.BooleanField()


class ChecklistSerializer(serializers.Serializer[Any]):
    results = StepSerializer(many=True)
    next = serializers.CharField(allow_null=True)
    hidden = serializers.BooleanField(help_text="Whether the checklist is hidden from the dashboard.")

    etag_fields = ("hidden",)


class ChecklistChange(Spec):
    hidden: Flag


class ChecklistView(BaseAPIView):
    """For administrators, the steps of a first set-up."""

    @extend_schema(summary="Get the first-run checklist", responses=ChecklistSerializer)
    def get(self, request: Request) -> Response:
        steps = checklist_steps(principal_of(request))
        is_hidden = Installation.objects.get().hides_checklist
        return serializer_response(ChecklistSerializer({"results": steps, "next": None, "hidden": is_hidden}))

    @extend_schema(summary="Hide or show the checklist", request=ChecklistChange, responses=ChecklistSerializer)
    def patch(self, request: Request) -> Response:
        principal = principal_of(request)
        principal.require_administrator("change the checklist")
        change_installation(principal, "checklist", hides_checklist=ChecklistChange.parse(request.data).hidden)
        return self.get(request)


class SuggestionSerializer(serializers.Serializer[Any]):
    pool = serializers.DictField(help_text="A body for POST pools/.")
    nodes = serializers.IntegerField()
    node = ResourcesSerializer()
    reasons = serializers.DictField(child=serializers.CharField(), help_text="For each unusual setting, by its field.")


class PoolSuggestionsView(BaseAPIView):
    """Pools for the nodes that are in none, and for those that an autoscaler could add, as the clusters are now."""

    @extend_schema(summary="List suggested pools", responses=unpaged_schema(SuggestionSerializer))
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        principal.require_administrator("change pools")
        recognise_platforms()
        return unpaged_response(SuggestionSerializer, suggest_pools(principal))


class PartSerializer(serializers.Serializer[Any]):
    use = serializers.CharField(help_text="work, spare, foreign, held, stranded, free, out or unhealthy.")
    amount = GpusField()
    project = serializers.CharField(allow_null=True)
    workload = serializers.CharField(allow_null=True)
    busy = serializers.FloatField(allow_null=True)
    shared_gpu = serializers.IntegerField(
        allow_null=True,
        help_text="The same in the parts of one shared GPU. `spare` is what is left of it.",
    )
    slices = serializers.CharField(allow_null=True, help_text="Such as `2 x 1g.10gb MIG slice`.")


class MappedNodeSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    condition = serializers.CharField()
    domains = serializers.DictField(child=serializers.CharField(), help_text="Its label for each level of topology.")
    unhealthy_gpus = GpusField(help_text="With those on which work still runs.")
    parts = PartSerializer(many=True)


class PoolMapView(BaseAPIView):
    """A pool's nodes: who holds their GPUs, and why the rest are free."""

    @extend_schema(
        summary="Get a pool's map",
        responses=unpaged_schema(MappedNodeSerializer),
        parameters=[OpenApiParameter("q", description="Text in a node's name, in any letter case.")],
    )
    def get(self, request: Request, name: str) -> Response:
        principal = principal_of(request)
        query = SummaryQuery.of(request.GET)
        nodes = build_node_map(principal, Pool.objects.visible_to(principal).fetch(name)).nodes
        return unpaged_response(MappedNodeSerializer, [node for node in nodes if query.matches_text(node.name)])


class OfferSerializer(serializers.Serializer[Any]):
    project = serializers.CharField(source="project.name")
    pool = serializers.CharField(source="pool.name")
    unit = serializers.CharField()
    starts_now = GpusField(help_text="The most for one worker, with no approval and no preemption.")
    guarantee_left = GpusField()
    limit_left = GpusField(allow_null=True)
    budget_left = serializers.FloatField(source="budget.left", allow_null=True, help_text="In GPU-hours.")


class AvailableView(BaseAPIView):
    """What the caller could start now in one project, or in up to 6 that they have used lately."""

    @extend_schema(
        summary="List what the caller could start now",
        responses=unpaged_schema(OfferSerializer),
        parameters=[OpenApiParameter("project", description="The one project to ask about.")],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        project_name = request.GET.get("project")
        if project_name:
            project = resolve_scope(principal, ScopedSpec.parse({"project": project_name}))
            principal.require(Permission.SUBMIT, project)
            projects = [project]
        else:
            projects = suggested_projects(principal)
        return unpaged_response(OfferSerializer, offers_in(principal, projects))
