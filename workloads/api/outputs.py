"""What a workload has written in its working folder."""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.serializers import unpaged_response, unpaged_schema
from workloads.api.data import BINARY_RESPONSES
from workloads.api.output_responses import archive_response, file_response, outputs_for, requested_path
from workloads.selectors.outputs import OutputFile

_ANY_PATH = OpenApiParameter("path", description="A file or a folder in the working folder. By default, all of it.")
_FILE_PATH = OpenApiParameter("path", required=True, description="A file in the working folder.")


class OutputSerializer(serializers.Serializer[OutputFile]):
    path = serializers.CharField(help_text="From the working folder down, as in the tar.")
    size = serializers.IntegerField()
    link = serializers.CharField(help_text="The target, if the file is a symbolic link.")
    modified_at = serializers.DateTimeField(allow_null=True)
    incomplete = serializers.BooleanField(source="is_incomplete", help_text="The file may be half written.")


class OutputListView(BaseAPIView):
    """Every file, at any depth. While the workload runs, they are as they were last stored."""

    @extend_schema(
        summary="List a workload's outputs", parameters=[_ANY_PATH], responses=unpaged_schema(OutputSerializer)
    )
    def get(self, request: Request, id: str) -> Response:
        return unpaged_response(OutputSerializer, outputs_for(request, id).files(requested_path(request)))


class OutputArchiveView(BaseAPIView):
    @extend_schema(summary="Download a workload's outputs as a tar", parameters=[_ANY_PATH], responses=BINARY_RESPONSES)
    def get(self, request: Request, id: str) -> StreamingHttpResponse:
        return archive_response(request, outputs_for(request, id))


class OutputFileView(BaseAPIView):
    @extend_schema(summary="Download one of a workload's outputs", parameters=[_FILE_PATH], responses=BINARY_RESPONSES)
    def get(self, request: Request, id: str) -> StreamingHttpResponse:
        return file_response(request, outputs_for(request, id))
