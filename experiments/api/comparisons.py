"""The endpoints that compare workloads."""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from experiments.api.comparison_serializers import ComparisonSerializer, comparison_csv_response
from experiments.comparison.comparisons import Comparison, compare, fetch_workloads
from experiments.specs.comparisons import ComparisonQuery
from tenants.auth.callers import principal_of


def _requested_comparison(request: Request) -> Comparison:
    principal = principal_of(request)
    query = ComparisonQuery.parse(request.GET.dict())
    return compare(principal, fetch_workloads(principal, query.workloads), query.metric)


class ComparisonView(BaseAPIView):
    """What differs between the workloads, and the last and best values of up to 100 of their metrics."""

    @extend_schema(
        summary="Compare workloads", parameters=[spec_parameters(ComparisonQuery)], responses=ComparisonSerializer
    )
    def get(self, request: Request) -> Response:
        return Response(ComparisonSerializer(_requested_comparison(request)).data)


class ComparisonExportView(BaseAPIView):
    """A row for each workload."""

    @extend_schema(
        summary="Export a comparison as CSV",
        parameters=[spec_parameters(ComparisonQuery)],
        responses={(200, "text/csv"): str},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        return comparison_csv_response(request, _requested_comparison(request))
