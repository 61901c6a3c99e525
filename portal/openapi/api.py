from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.openapi.document import document
from portal.openapi.files import file_schema

_KIND = OpenApiParameter(
    "kind", str, OpenApiParameter.PATH, description="Which file.", enum=["site", "workload", "experiment"]
)


class _ForAnybody(APIView):
    authentication_classes, permission_classes, throttle_classes = (), (), ()


class Document(_ForAnybody):
    @extend_schema(summary="Get this OpenAPI document", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        return Response(document())


class FileSchema(_ForAnybody):
    """For an editor to check and complete the file with."""

    @extend_schema(
        summary="Get the JSON Schema of a file",
        responses=OpenApiTypes.OBJECT,
        parameters=[_KIND],
        operation_id="file_schema_retrieve",
    )
    def get(self, request: Request, kind: str) -> Response:
        return Response(file_schema(kind))
