"""A comparison as JSON and as CSV."""

from typing import Any

from django.http import HttpRequest, StreamingHttpResponse
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.http.csv_exports import csv_response
from core.http.serializers import string_list_field
from core.json_numbers import json_number
from experiments.comparison.comparisons import Comparison
from experiments.comparison.inputs import Input, InputKind
from experiments.comparison.results import ComparedMetric, Result
from experiments.metrics.names import Goal
from turnwell.comparison_tables import comparison_csv_rows
from workloads.models import Workload
from workloads.specs.states import State


class ComparedWorkloadSerializer(serializers.Serializer[Workload]):
    id = serializers.CharField(source="key")
    name = serializers.CharField()
    state = serializers.ChoiceField(State.values)


class ComparedInputSerializer(serializers.Serializer[Input]):
    kind = serializers.ChoiceField([kind.value for kind in InputKind])
    name = serializers.CharField()
    values = serializers.ListField(
        child=serializers.CharField(allow_null=True, allow_blank=True),
        help_text="In the order of `workloads`. Null where one lacks it, and ******** for a value that is hidden.",
    )


class MetricResultSerializer(serializers.Serializer[Result]):
    last = serializers.SerializerMethodField(help_text="NaN and the infinities are text.")
    step = serializers.IntegerField(source="series.step", help_text="Of the last value.")
    best = serializers.FloatField(allow_null=True, help_text="`lowest` or `highest`, by the metric's `goal`.")
    lowest = serializers.FloatField(allow_null=True, help_text="Null if its curve has expired, or is never finite.")
    highest = serializers.FloatField(allow_null=True)

    def get_last(self, result: Result) -> float | str:
        return json_number(result.series.last_value)


@extend_schema_field(MetricResultSerializer)
class _MetricResultField(serializers.Field[Result, Any, Any, Any]):
    """The OpenAPI document would not show that a list's items can be null, if they were a serializer."""

    _serializer = MetricResultSerializer()

    def to_representation(self, value: Result) -> Any:
        return self._serializer.to_representation(value)


class ComparedMetricSerializer(serializers.Serializer[ComparedMetric]):
    name = serializers.CharField()
    goal = serializers.ChoiceField(
        [goal.value for goal in Goal],
        allow_null=True,
        help_text="Which value is best, going by a search's settings or else by the name. Null if neither says.",
    )
    values = serializers.ListField(
        child=_MetricResultField(allow_null=True),
        source="results",
        help_text="In the order of `workloads`. Null where one has not reported it.",
    )


class ComparisonSerializer(serializers.Serializer[Comparison]):
    workloads = ComparedWorkloadSerializer(many=True)
    differences = ComparedInputSerializer(many=True)
    metrics = ComparedMetricSerializer(many=True)
    warnings = string_list_field()


def comparison_csv_response(request: HttpRequest, comparison: Comparison) -> StreamingHttpResponse:
    headings, *rows = comparison_csv_rows(ComparisonSerializer(comparison).data)
    return csv_response(request, headings, [rows], {"Content-Disposition": 'attachment; filename="comparison.csv"'})
