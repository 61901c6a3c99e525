"""Departments' monthly statements, for scripts."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from core.http.serializers import unpaged_response, unpaged_schema
from events.services.statements import save_subscription, subscription_of
from events.specs.statements import SubscriptionSpec
from portal.dashboard.report_api import CorrectionNoteSerializer
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.accounting.statements.export import statement_response
from workloads.accounting.statements.lines import Line
from workloads.accounting.statements.statement import (
    MonthSpec,
    StatementMonth,
    StatementSpec,
    build_statement,
    list_totals,
)


class PrintedAmountsSerializer(serializers.Serializer[Any]):
    gpu_hours = serializers.CharField()
    cpu_hours = serializers.CharField()
    cost = serializers.CharField()


class StatementLineSerializer(serializers.Serializer[Line]):
    name = serializers.CharField(allow_null=True, help_text="Null in a total, and for work without the label.")
    currency = serializers.CharField(allow_null=True, help_text="Null if the hours are unpriced.")
    price = serializers.FloatField(allow_null=True, help_text="Of an hour. Only a pool's line has one.")
    gpu_hours = serializers.FloatField(source="exact.gpu_hours")
    cpu_hours = serializers.FloatField(source="exact.cpu_hours")
    cost = serializers.FloatField(source="exact.cost")
    printed = PrintedAmountsSerializer(help_text="With two decimals, rounded so that the lines add up to their total.")


class BreakdownSerializer(serializers.Serializer[Any]):
    by = serializers.CharField(help_text="One of department, project, pool and label:KEY.")
    lines = StatementLineSerializer(many=True)


class StatementCorrectionSerializer(CorrectionNoteSerializer):
    effect = serializers.CharField(help_text="On this department's totals, which include it.")


class StatementTotalsSerializer(serializers.Serializer[Any]):
    department = serializers.CharField(source="department.name")
    month = serializers.CharField(source="month.name")
    time_zone = serializers.CharField(source="month.period.zone.key")
    is_open = serializers.BooleanField(source="month.is_open", help_text="The month has not ended, so it can change.")
    totals = StatementLineSerializer(many=True, help_text="One for each currency, and one for what is unpriced.")


class StatementSerializer(StatementTotalsSerializer):
    since = serializers.DateTimeField(source="month.period.since")
    until = serializers.DateTimeField(source="month.period.until")
    is_partial = serializers.BooleanField(
        help_text="Work is left out that ran while the department was not under one of the caller's."
    )
    breakdowns = BreakdownSerializer(many=True, help_text="Each adds up to the totals.")
    corrections = StatementCorrectionSerializer(many=True)


class SubscriptionSerializer(serializers.Serializer[Any]):
    subscribed = serializers.BooleanField()
    time_zone = serializers.CharField(allow_null=True)
    next_month = serializers.CharField(allow_null=True, help_text="The first that has not been sent.")
    error = serializers.CharField(help_text="Why the last email failed. It is tried again.")


class StatementListView(BaseAPIView):
    """A month's totals for each department in which, or above which, the caller has a role."""

    @extend_schema(
        summary="List a month's statements",
        operation_id="statements_list",
        responses=unpaged_schema(StatementTotalsSerializer),
        parameters=[spec_parameters(MonthSpec)],
    )
    def get(self, request: Request) -> Response:
        month = StatementMonth.of(MonthSpec.parse(filter_parameters(request)))
        rows = [row._asdict() | {"month": month} for row in list_totals(principal_of(request), month)]
        return unpaged_response(StatementTotalsSerializer, rows)


class StatementView(BaseAPIView):
    """What ran under a department in a month, and what it cost."""

    @extend_schema(
        summary="Get a department's statement",
        responses=StatementSerializer,
        parameters=[spec_parameters(StatementSpec)],
    )
    def get(self, request: Request, name: str) -> Response:
        statement = build_statement(principal_of(request), name, StatementSpec.parse(filter_parameters(request)))
        return Response(StatementSerializer(statement).data)


class StatementExportView(BaseAPIView):
    """A statement's lines as they are printed, as CSV."""

    @extend_schema(
        summary="Export a department's statement",
        responses={(200, "text/csv"): str},
        parameters=[spec_parameters(StatementSpec)],
    )
    def get(self, request: Request, name: str) -> HttpResponse:
        spec = StatementSpec.parse(filter_parameters(request))
        return statement_response(build_statement(principal_of(request), name, spec))


class SubscriptionView(BaseAPIView):
    """Whether the caller gets a department's statement by email each month."""

    @extend_schema(summary="Get whether a statement is emailed to the caller", responses=SubscriptionSerializer)
    def get(self, request: Request, name: str) -> Response:
        principal = principal_of(request)
        department = Scope.objects.departments().visible_to(principal).fetch(name, "department")
        principal.require(Permission.VIEW, department)
        return _subscription_response(principal, department)

    @extend_schema(
        summary="Start or stop a statement's emails", request=SubscriptionSpec, responses=SubscriptionSerializer
    )
    def patch(self, request: Request, name: str) -> Response:
        principal = principal_of(request)
        department = Scope.objects.departments().visible_to(principal).fetch(name, "department")
        save_subscription(principal, department, SubscriptionSpec.parse(request.data))
        return _subscription_response(principal, department)


def _subscription_response(principal: Principal, department: Scope) -> Response:
    subscription = subscription_of(principal, department)
    if not subscription:
        return Response({"subscribed": False, "time_zone": None, "next_month": None, "error": ""})
    return Response(
        {
            "subscribed": True,
            "time_zone": subscription.time_zone,
            "next_month": subscription.next_month,
            "error": subscription.error,
        }
    )
