from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request

from tenants import audit_search
from tenants.api.base import Listing, ScopedSerializer
from tenants.entries import AuditFilter
from tenants.models import AuditEntry

_FILTERS = [OpenApiParameter(name, str) for name in AuditFilter.model_fields]


class AuditSerializer(ScopedSerializer):
    id = serializers.CharField()
    at = serializers.DateTimeField()
    actor = serializers.CharField()
    via = serializers.CharField()
    address = serializers.CharField(allow_null=True)
    action = serializers.CharField()
    target = serializers.CharField()
    old = serializers.DictField()
    new = serializers.DictField()


@extend_schema_view(list=extend_schema(parameters=_FILTERS))
class Audit(Listing):
    queryset = AuditEntry.objects.all()
    serializer_class = AuditSerializer

    def filter_queryset(self, queryset: Any) -> Any:
        query = {key: value for key, value in self.request.GET.items() if key not in ("cursor", "limit")}
        return audit_search.search(self.principal, query)

    @extend_schema(parameters=_FILTERS, responses={(200, "text/csv"): str})
    @action(detail=False)
    def export(self, request: Request) -> HttpResponse:
        return audit_search.export(self.filter_queryset(None))
