"""Serves the OpenAPI document, the files' JSON Schemas, and the reference, which is Swagger UI on that document."""

from csp.decorators import csp_update
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from portal.openapi.document import document
from portal.openapi.files import file_schema

_KIND = OpenApiParameter(
    "kind", str, OpenApiParameter.PATH, description="The kind of file.", enum=["site", "workload", "experiment"]
)


@csp_update({"img-src": ["'self'", "data:"]})  # Swagger UI's style sheet embeds its icons
def reference(request: HttpRequest) -> HttpResponse:
    return render(request, "reference/swagger_ui.html")


class _PublicView(BaseAPIView):
    authentication_classes = ()
    permission_classes = ()
    throttle_classes = ()


class DocumentView(_PublicView):
    @extend_schema(summary="Get this OpenAPI document", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        return Response(document())


class FileSchemaView(_PublicView):
    """An editor can use this schema to check and complete a site, workload or experiment file."""

    @extend_schema(
        summary="Get the JSON Schema of a file",
        responses=OpenApiTypes.OBJECT,
        parameters=[_KIND],
        operation_id="file_schema_retrieve",
    )
    def get(self, request: Request, kind: str) -> Response:
        return Response(file_schema(kind))
