from typing import Any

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
from tenants.selectors import audit_search
from tenants.selectors.audit_search import AuditFilter
from tenants.selectors.audit_targets import targets_of


class AuditSerializer(ScopedSerializer):
    id = serializers.CharField()
    at = serializers.DateTimeField()
    actor = serializers.CharField()
    via = serializers.CharField()
    address = serializers.CharField(allow_null=True)
    action = serializers.CharField()
    target = serializers.CharField()
    target_name = serializers.SerializerMethodField(help_text="Of a workload or an experiment. Otherwise the target.")
    old = serializers.DictField()
    new = serializers.DictField()
    times = serializers.IntegerField(help_text="How many like refusals it stands for. `at` is the time of the first.")

    def get_target_name(self, entry: AuditEntry) -> str:
        return self.context["targets"][entry.pk].name


class Audit(ListViewSet):
    queryset = AuditEntry.objects.all()
    serializer_class = AuditSerializer
    selections = {"list": FilterSet(orders={"at": Order()}, own=AuditFilter)}

    @extend_schema(summary="Search the audit log")
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        asked = audit_search.parse_filter(self.principal, self.filters)
        page = self.paginate_queryset(audit_search.search(self.principal, asked))
        serializer = AuditSerializer(page, many=True, context={"targets": targets_of(self.principal, page)})
        with timezone.override(asked.zone):
            return self.get_paginated_response(serializer.data)

    @extend_schema(
        summary="Export the audit log", parameters=[spec_parameters(AuditFilter)], responses={(200, "text/csv"): str}
    )
    @action(detail=False)
    def export(self, request: Request) -> StreamingHttpResponse:
        """Oldest first."""
        asked = audit_search.parse_filter(self.principal, self.filters)
        return audit_search.export(request._request, self.principal, asked)
