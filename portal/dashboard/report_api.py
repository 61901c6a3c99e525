"""Usage reports, for scripts."""

from typing import Any

from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from tenants.auth.callers import principal_of
from workloads.accounting.reports.export import export_report
from workloads.accounting.reports.periods import MAX_PAGE_SIZE, ReportSpec
from workloads.accounting.reports.report import ChartSeries, Report, ReportQuery
from workloads.accounting.reports.rows import ReportRow

# A report by one of these has few rows, each of which its `name` tells apart.
_NAMED_DIMENSIONS = "department", "project", "person", "pool"


class FiguresSerializer(serializers.Serializer[Any]):
    gpu_hours = serializers.FloatField()
    cpu_hours = serializers.FloatField(help_text="In pools without GPUs.")
    busy = serializers.FloatField(allow_null=True, help_text="From 0 to 1, over the hours that were measured.")
    cost = serializers.FloatField()
    unpriced_hours = serializers.FloatField(help_text="Hours that had no price, and so are no part of the cost.")
    other_costs = serializers.DictField(
        child=serializers.FloatField(), help_text="Costs in other currencies than the report's, by currency."
    )
    attempts = serializers.IntegerField(help_text="The attempts that were admitted in the period.")
    mean_wait = serializers.FloatField(allow_null=True, help_text="In seconds.")
    longest_wait = serializers.FloatField()
    preemptions = serializers.IntegerField()


_FIGURE_NAMES = tuple(FiguresSerializer().fields)


class ReportRowSerializer(FiguresSerializer):
    """Unless `by` is just department, project, person or pool, a row also has a field named as each dimension.

    That of `label:KEY` is null for work without the label.
    """

    name = serializers.CharField(help_text="With several dimensions, their names with slashes between.")
    department = serializers.CharField(required=False)
    project = serializers.CharField(required=False)
    person = serializers.CharField(required=False)
    pool = serializers.CharField(required=False)
    workload = serializers.CharField(required=False, help_text="Its id.")
    workload_name = serializers.CharField(
        required=False, allow_null=True, help_text="Null if it is deleted, or the caller may not see it today."
    )
    own_projects = serializers.BooleanField(help_text="A department's row that leaves out the departments inside it.")

    def to_representation(self, row: ReportRow) -> dict[str, Any]:
        """Skips DRF's work for each field, which for thousands of rows takes longer than the report's queries."""
        figures = {name: getattr(row.figures, name) for name in _FIGURE_NAMES}
        fields: dict[str, Any] = {"name": row.name, "own_projects": row.own_projects}
        if self.context["by"] not in _NAMED_DIMENSIONS:
            for dimension, cell in zip(self.context["by"].split(","), row.cells, strict=True):
                fields[dimension] = cell.value
                if dimension == "workload":
                    fields["workload_name"] = cell.workload_name
        return fields | figures


class UsageSeriesSerializer(serializers.Serializer[ChartSeries]):
    name = serializers.CharField(allow_null=True, help_text="Null for the series that sums all the others.")
    gpu_hours = serializers.ListField(child=serializers.FloatField())


class CorrectionNoteSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    created_at = serializers.DateTimeField()
    detail = serializers.CharField(help_text="What was corrected, as a sentence.")
    reason = serializers.CharField()


class ReportSerializer(serializers.Serializer[Report]):
    by = serializers.CharField()
    time_zone = serializers.CharField(source="period.zone.key")
    step = serializers.CharField(source="period.step")
    edges = serializers.ListField(
        child=serializers.DateTimeField(), source="period.edges", help_text="Where each step begins, and the end."
    )
    currency = serializers.CharField(
        help_text="The costs' currency: the one in which the period's work was last charged."
    )
    prices = serializers.DictField(child=serializers.FloatField())
    total = FiguresSerializer(help_text="Of all pages.")
    rows = ReportRowSerializer(many=True)
    next = serializers.CharField(required=False, help_text="The address of the next page of rows, if there is one.")
    series = UsageSeriesSerializer(many=True, help_text="Empty with several dimensions, and by workload.")
    corrections = CorrectionNoteSerializer(many=True, help_text="The latest corrections of this period's totals.")


class UsageReportView(BaseAPIView):
    """Usage and cost for a period."""

    @extend_schema(summary="Get a usage report", responses=ReportSerializer, parameters=[spec_parameters(ReportSpec)])
    def get(self, request: Request) -> Response:
        spec = ReportSpec.parse({name: value for name, value in request.GET.items() if value})
        if not spec.limit and spec.by not in _NAMED_DIMENSIONS:
            spec = spec.model_copy(update={"limit": MAX_PAGE_SIZE})
        report = ReportQuery(principal_of(request), spec).report()
        data = dict(ReportSerializer(report, context={"by": report.by}).data)
        if report.next_cursor:
            data["next"] = replace_query_param(request.build_absolute_uri(), "cursor", report.next_cursor)
        return Response(data)


class UsageExportView(BaseAPIView):
    """A report's rows, as CSV."""

    @extend_schema(
        summary="Export a usage report", responses={(200, "text/csv"): str}, parameters=[spec_parameters(ReportSpec)]
    )
    def get(self, request: Request) -> HttpResponseBase:
        return export_report(request, ReportQuery(principal_of(request), ReportSpec.parse(filter_parameters(request))))
