from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.site_file import Applied, apply_site
from portal.site_format import SiteFile
from tenants.callers import principal_of
from turnwell.schema import Entry, Flag


class ApplyQuery(Entry):
    dry_run: Flag = False


class ChangeSerializer(serializers.Serializer[Any]):
    action = serializers.CharField()
    target = serializers.CharField()
    old = serializers.DictField()
    new = serializers.DictField()


class AppliedSerializer(serializers.Serializer[Applied]):
    dry_run = serializers.BooleanField()
    changes = ChangeSerializer(many=True)
    warnings = serializers.ListField(child=serializers.CharField())


class Site(APIView):
    """Applies a site file, given as JSON."""

    @extend_schema(request=SiteFile, responses=AppliedSerializer, parameters=[OpenApiParameter("dry_run", bool)])
    def post(self, request: Request) -> Response:
        dry_run = ApplyQuery.parse(request.GET.dict()).dry_run
        return Response(AppliedSerializer(apply_site(principal_of(request), request.data, dry_run=dry_run)).data)
