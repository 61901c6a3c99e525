"""The API routes that export a site file, apply site files, and check the site against them."""

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import buffer_body
from portal.sitefile.apply import ApplyResult, apply_files, apply_site
from portal.sitefile.drift import Difference, Drift, SiteRole, check_files
from portal.sitefile.export import export_site
from portal.sitefile.file_sets import SiteFiles
from portal.sitefile.specs import SiteFile
from tenants.api.serializers import ScopedSerializer
from tenants.auth.callers import principal_of
from turnwell.schema import Flag, Spec


class ApplyQuery(Spec):
    dry_run: Flag = False


class ExportQuery(Spec):
    full: Flag = False


class ChangeSerializer(ScopedSerializer):
    action = serializers.CharField()
    target = serializers.CharField()
    scope = serializers.CharField(source="scope.label", help_text="Where it applies: `the site`, or as `project llm`.")
    old = serializers.DictField()
    new = serializers.DictField()


class AppliedSerializer(serializers.Serializer[ApplyResult]):
    dry_run = serializers.BooleanField()
    changes = ChangeSerializer(many=True, help_text="Roles on the whole site come first, and then other revocations.")
    warnings = serializers.ListField(child=serializers.CharField())
    is_harmful = serializers.BooleanField(
        help_text="Whether the file stops work, cuts a guarantee or takes access away."
    )


class AppliedFilesSerializer(AppliedSerializer):
    other_files = serializers.ListField(
        child=serializers.CharField(), help_text="The repository's files that have made something, and were not given."
    )


class DifferenceSerializer(serializers.Serializer[Difference]):
    file = serializers.CharField(help_text="Empty for what no file holds any more.")
    target = serializers.CharField(help_text="Such as `project llm`.")
    field = serializers.CharField(help_text="Empty if the whole target is missing, or is to go.")
    detail = serializers.CharField()


class SiteRoleSerializer(serializers.Serializer[SiteRole]):
    holder = serializers.CharField()
    role = serializers.CharField()
    until = serializers.DateTimeField(allow_null=True)


class DriftSerializer(serializers.Serializer[Drift]):
    differs = serializers.BooleanField(help_text="Whether applying the files would change the site.")
    differences = DifferenceSerializer(many=True)
    site_roles = SiteRoleSerializer(many=True, help_text="The roles on the whole site that no file holds.")
    warnings = serializers.ListField(child=serializers.CharField())


class SiteFileView(BaseAPIView):
    @extend_schema(summary="Export the site file", responses=SiteFile, parameters=[OpenApiParameter("full", bool)])
    def get(self, request: Request) -> Response:
        """Gives what the caller administers, as a site file. `full` adds the fields that are at their default."""
        query = ExportQuery.parse(request.GET.dict())
        return Response(export_site(principal_of(request), full=query.full))

    @extend_schema(
        summary="Apply a site file",
        request=SiteFile,
        responses=AppliedSerializer,
        parameters=[OpenApiParameter("dry_run", bool)],
    )
    def post(self, request: Request) -> Response:
        """Applies a site file, given as JSON."""
        buffer_body(request)
        query = ApplyQuery.parse(request.GET.dict())
        result = apply_site(principal_of(request), request.data, dry_run=query.dry_run)
        return Response(AppliedSerializer(result).data)


class SiteFilesView(BaseAPIView):
    @extend_schema(
        summary="Apply several site files",
        request=SiteFiles,
        responses=AppliedFilesSerializer,
        parameters=[OpenApiParameter("dry_run", bool)],
    )
    def post(self, request: Request) -> Response:
        """Applies the files as one change, and records what each has made, so that `prune` can remove it later."""
        buffer_body(request)
        query = ApplyQuery.parse(request.GET.dict())
        result = apply_files(principal_of(request), request.data, dry_run=query.dry_run)
        return Response(AppliedFilesSerializer(result).data)


class SiteCheckView(BaseAPIView):
    @extend_schema(summary="Compare the site with site files", request=SiteFiles, responses=DriftSerializer)
    def post(self, request: Request) -> Response:
        """Changes nothing, and needs only the role viewer."""
        buffer_body(request)
        return Response(DriftSerializer(check_files(principal_of(request), request.data)).data)
