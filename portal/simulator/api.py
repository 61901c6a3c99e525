"""The API that exports the portal's own past, as the site, nodes and jobs files that `turnwell simulate` reads."""

from datetime import timedelta

from django.http import StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import Field
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.csv_exports import csv_response
from core.http.handlers import spec_parameters
from portal.simulator.history import JOB_COLUMNS, batches_of_jobs, present_nodes, present_site
from portal.simulator.usage import SINCE_HEADER, UNTIL_HEADER
from portal.sitefile.specs import SiteFile
from tenants.auth.callers import principal_of
from turnwell.schema import Duration, Spec
from workloads.accounting.ledger import TimeSpan

_PURPOSE = "replay the portal's history"
_PERIOD_HEADERS = [
    OpenApiParameter(name, str, OpenApiParameter.HEADER, description=text, required=True, response=[200])
    for name, text in {SINCE_HEADER: "When the period begins.", UNTIL_HEADER: "When it ends."}.items()
]


class HistoryQuery(Spec):
    last: Duration = Field(default=30 * 86400, description="How far back to go.")


class HistorySiteView(BaseAPIView):
    """The pools and quotas as they are now, for administrators. A pool's nodes all have its commonest size."""

    @extend_schema(summary="Get the site file of a replay", responses=SiteFile)
    def get(self, request: Request) -> Response:
        principal_of(request).require_administrator(_PURPOSE)
        return Response(present_site())


class HistoryNodesView(BaseAPIView):
    """The pools' nodes as they are now, with the labels of their `topology`. For administrators."""

    @extend_schema(summary="Get the nodes of a replay", responses={(200, "text/csv"): str})
    def get(self, request: Request) -> StreamingHttpResponse:
        principal_of(request).require_administrator(_PURPOSE)
        header, *rows = present_nodes()
        return csv_response(request, header, [rows], {}, line_end="\n")


class HistoryJobsView(BaseAPIView):
    """The work that held a place in the `last` stretch of time, for as long as it did so then. For administrators."""

    @extend_schema(
        summary="Get the jobs of a replay",
        parameters=[spec_parameters(HistoryQuery), *_PERIOD_HEADERS],
        responses={(200, "text/csv"): str},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        principal_of(request).require_administrator(_PURPOSE)
        until = timezone.now()
        stretch = TimeSpan(until - timedelta(seconds=HistoryQuery.parse(request.GET.dict()).last), until)
        period = {
            SINCE_HEADER: stretch.since.isoformat(timespec="seconds"),
            UNTIL_HEADER: until.isoformat(timespec="seconds"),
        }
        return csv_response(request, JOB_COLUMNS, batches_of_jobs(stretch), period, line_end="\n")
