"""A workload's log as numbered lines. Its bytes are served by `WorkloadViewSet.logs`."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from tenants.auth.callers import principal_of
from workloads.logs.lines.queries import LinesQuery, SearchQuery, read_lines, search_lines
from workloads.selectors.logs import workload_for_logs

_ATTEMPT_HELP = "The attempt whose log this is. 0 before the first."
_WORKER_HELP = "A worker's number, or `launcher`."


class LogSpanSerializer(serializers.Serializer[Any]):
    text = serializers.CharField()
    color = serializers.CharField(required=False, help_text="As `#rrggbb`, chosen for a dark background.")
    background = serializers.CharField(required=False)
    bold = serializers.BooleanField(required=False)
    italic = serializers.BooleanField(required=False)
    underline = serializers.BooleanField(required=False)
    strike = serializers.BooleanField(required=False)


class LogContextLineSerializer(serializers.Serializer[Any]):
    number = serializers.IntegerField(help_text="Counted from 1. It never changes.")
    text = serializers.CharField(help_text="What a terminal would show, without control codes.")


class LogLineSerializer(LogContextLineSerializer):
    worker = serializers.CharField(help_text=_WORKER_HELP)
    spans = LogSpanSerializer(many=True, required=False, help_text="Only with `styles`.")


class LogErrorSerializer(serializers.Serializer[Any]):
    start = serializers.IntegerField(help_text="The first line of the traceback.")
    end = serializers.IntegerField(help_text="The line that names the exception.")


class LogLinesSerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(help_text=_ATTEMPT_HELP)
    worker = serializers.CharField(help_text="A worker's number, `launcher` or `all`.")
    is_complete = serializers.BooleanField(help_text="Nothing more will come in this attempt.")
    line_count = serializers.IntegerField(help_text="The number of the log's last line. For `all`, the workers' sum.")
    next_offset = serializers.CharField(help_text="The `offset` with which to ask for what changes next.")
    error = LogErrorSerializer(allow_null=True, help_text="Only if `error` was asked for, and one was found.")
    lines = LogLineSerializer(many=True)


class LogMatchSerializer(LogContextLineSerializer):
    worker = serializers.CharField(help_text=_WORKER_HELP)
    before = LogContextLineSerializer(many=True)
    after = LogContextLineSerializer(many=True)


class LogMatchesSerializer(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(help_text=_ATTEMPT_HELP)
    matches = LogMatchSerializer(many=True)
    next = serializers.CharField(allow_null=True, help_text="The `cursor` with which to go on, or null at the end.")


class LogLinesView(BaseAPIView):
    """The lines are those that a terminal would show, so a progress bar is one line however often it is drawn."""

    @extend_schema(
        summary="Read lines of a workload's log", parameters=[spec_parameters(LinesQuery)], responses=LogLinesSerializer
    )
    def get(self, request: Request, id: str) -> Response:
        return Response(read_lines(workload_for_logs(principal_of(request), id), request.GET.dict()))


class LogSearchView(BaseAPIView):
    """A search of a very long log answers after 2 seconds, perhaps with no match. Go on while `next` is not null."""

    @extend_schema(
        summary="Search a workload's log", parameters=[spec_parameters(SearchQuery)], responses=LogMatchesSerializer
    )
    def get(self, request: Request, id: str) -> Response:
        return Response(search_lines(workload_for_logs(principal_of(request), id), request.GET.dict()))
