from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request

from tenants import audit_search
from tenants.api.base import Listing, ScopedSerializer, query
from tenants.api.selection import Order, Selection
from tenants.entries import AuditFilter
from tenants.models import AuditEntry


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


class Audit(Listing):
    queryset = AuditEntry.objects.all()
    serializer_class = AuditSerializer
    selections = {"list": Selection(orders={"at": Order()}, own=AuditFilter)}

    def filter_queryset(self, queryset: Any) -> Any:
        return audit_search.search(self.principal, self.filters)

    @extend_schema(parameters=[query(AuditFilter)], responses={(200, "text/csv"): str})
    @action(detail=False)
    def export(self, request: Request) -> HttpResponse:
        """Oldest first."""
        return audit_search.export(self.filter_queryset(None))
