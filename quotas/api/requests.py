"""The API of requests for more quota."""

from datetime import datetime
from functools import cached_property

from django.db.models import Q
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import column_order
from core.http.routes import ID_PATTERN
from core.http.serializers import serialized_instances
from quotas.models import QuotaRequest
from quotas.selectors.approvers import deciders_by_request
from quotas.services.requests import (
    approve_quota_request,
    cancel_quota_request,
    create_quota_request,
    reject_quota_request,
)
from quotas.specs.extra_quota import QuotaRequestSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import (
    POOL_FILTER,
    FilterSet,
    account_filter,
    boolean_filter,
    choice_filter,
    scope_filters,
    search_filter,
)
from tenants.api.serializers import ScopedSerializer
from tenants.selectors.approvers import Deciders
from tenants.specs.accounts import Decision


class QuotaRequestSerializer(ScopedSerializer):
    id = serializers.CharField()
    state = serializers.CharField()
    pool = serializers.CharField(source="pool.name")
    more = serializers.IntegerField()
    justification = serializers.CharField()
    until = serializers.DateTimeField(allow_null=True)
    requester = serializers.CharField(source="requester.name")
    created_at = serializers.DateTimeField()
    decided_by = serializers.CharField(source="decided_by.name", allow_null=True)
    decided_at = serializers.DateTimeField(allow_null=True)
    comment = serializers.CharField()
    deciders = serializers.SerializerMethodField(help_text="Who can decide it. Empty unless it is pending.")
    expires_at = serializers.SerializerMethodField(help_text="When it expires, if nobody decides it.")
    warnings = serializers.SerializerMethodField(help_text="Says so if nobody can decide it.")

    @cached_property
    def deciders_by_id(self) -> dict[int, Deciders]:
        return deciders_by_request(serialized_instances(self))

    def get_deciders(self, request: QuotaRequest) -> list[str]:
        deciders = self.deciders_by_id.get(request.pk)
        return list(deciders.names) if deciders else []

    def get_expires_at(self, request: QuotaRequest) -> datetime | None:
        return request.expires_at if request.state == QuotaRequest.State.PENDING else None

    def get_warnings(self, request: QuotaRequest) -> list[str]:
        deciders = self.deciders_by_id.get(request.pk)
        return [deciders.warning] if deciders and deciders.warning else []


class QuotaRequestViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = QuotaRequest.objects.with_related()
    serializer_class = QuotaRequestSerializer
    lookup_value_regex = ID_PATTERN
    filter_sets = {
        "list": FilterSet(
            {
                "q": search_filter("justification", "justification"),
                "state": choice_filter(QuotaRequest.State.values, "state"),
                "pool": POOL_FILTER,
                "requester": account_filter("Only those that this account has asked for.", "requester"),
                "to_decide": boolean_filter(
                    "Whether it waits for a decision that the caller may make.",
                    lambda principal: Q(pk__in=QuotaRequest.objects.awaiting(principal)),
                ),
                **scope_filters("scope"),
            },
            {"state": column_order("state"), "more": column_order("more")},
        )
    }

    @extend_schema(summary="Ask for more quota", request=QuotaRequestSpec)
    def create(self, request: Request) -> Response:
        return self.row_response(create_quota_request(self.principal, QuotaRequestSpec.parse(request.data)), status=201)

    @extend_schema(summary="Approve a quota request", request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, pk: str) -> Response:
        return self.row_response(approve_quota_request(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Reject a quota request", request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, pk: str) -> Response:
        return self.row_response(reject_quota_request(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Cancel a quota request", request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        return self.row_response(cancel_quota_request(self.principal, self.get_object()))
