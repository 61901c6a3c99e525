"""The API's audit log."""

from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.handlers import spec_parameters
from core.http.ordering import Order
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet
from tenants.api.serializers import ScopedSerializer
from tenants.models import AuditEntry
from tenants.selectors.audit_search import AuditFilter, export_entries, parse_audit_filter, search_entries
from tenants.selectors.audit_targets import targets_of


class AuditSerializer(ScopedSerializer):
    id = serializers.CharField()
    at = serializers.DateTimeField()
    actor = serializers.CharField()
    via = serializers.CharField()
    address = serializers.CharField(allow_null=True)
    action = serializers.CharField()
    target = serializers.CharField()
    target_name = serializers.SerializerMethodField(
        help_text="The name of the workload or experiment. For any other target, the same as `target`."
    )
    old = serializers.DictField()
    new = serializers.DictField()
    times = serializers.IntegerField(
        help_text="How many identical refusals the entry stands for. `at` is the time of the first."
    )

    def get_target_name(self, entry: AuditEntry) -> str:
        return self.context["targets"][entry.pk].name


class AuditViewSet(ListViewSet):
    queryset = AuditEntry.objects.all()
    serializer_class = AuditSerializer
    filter_sets = {"list": FilterSet(orders={"at": Order()}, view_spec=AuditFilter)}

    @extend_schema(summary="Search the audit log")
    def list(self, request: Request, *args: object, **kwargs: object) -> Response:
        audit_filter = parse_audit_filter(self.principal, self.view_parameters)
        page = self.paginate_queryset(search_entries(self.principal, audit_filter))
        serializer = AuditSerializer(page, many=True, context={"targets": targets_of(self.principal, page)})
        with timezone.override(audit_filter.zone):
            return self.get_paginated_response(serializer.data)

    @extend_schema(
        summary="Export the audit log", parameters=[spec_parameters(AuditFilter)], responses={(200, "text/csv"): str}
    )
    @action(detail=False)
    def export(self, request: Request) -> StreamingHttpResponse:
        """As CSV, with the oldest entry first."""
        return export_entries(request, self.principal, parse_audit_filter(self.principal, self.view_parameters))
