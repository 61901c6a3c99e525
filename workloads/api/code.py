"""Uploading code for workloads."""

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.uploads import Upload
from tenants.auth.callers import principal_of
from workloads.api.serializers import (
    CodeSerializer,
)
from workloads.services.code import receive_code


class CodeView(BaseAPIView):
    """The body is a tar, a tar.gz or a zip. Give the response's `id` as a workload's `code`."""

    parser_classes = ()

    @extend_schema(
        summary="Send code",
        request={"application/octet-stream": bytes},
        responses={201: CodeSerializer},
        parameters=[OpenApiParameter("project", required=True, description="The project that the code is for.")],
    )
    def post(self, request: Request) -> Response:
        code = receive_code(principal_of(request), request.GET.get("project", ""), Upload(request))
        return Response(CodeSerializer(code).data, status=201)
