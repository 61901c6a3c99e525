"""Data sources, their files, and credentials."""

from typing import Any

from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from core.http.downloads import IMAGE_TYPES, download_response
from core.http.handlers import calls_out
from core.http.ordering import column_order
from core.http.serializers import NamedSerializer, string_list_field, unpaged_schema
from core.http.uploads import Upload
from tenants.api.etags import lock_site
from tenants.api.filters import SCOPED_FILTERS, choice_filter
from tenants.api.owned import OwnedViewSet
from tenants.api.personal import SHARED_OR_PERSONAL_FILTERS, SharedOrPersonalViewSet
from tenants.api.serializers import ScopedSerializer
from turnwell.quantities import format_memory
from workloads.models import Credential, DataSource
from workloads.services import files
from workloads.services.catalog import lock_catalog
from workloads.services.credentials import delete_credential, save_credential
from workloads.services.data import FIELDS_BY_SORT, delete_data_source, save_data_source, sort_of
from workloads.specs.data import CredentialSpec, DataSourceSpec, FileQuery, Removal, Renaming

_PATH_PARAMETER = OpenApiParameter(
    "path", description="The path from the top of the data source, with / between its parts."
)
BINARY_RESPONSES = {(200, "application/octet-stream"): bytes} | {
    (200, kind): bytes for kind in sorted(set(IMAGE_TYPES.values()))
}


def data_source_settings(source: DataSource) -> dict[str, Any]:
    """The fields that the data source's kind has, as a site file would give them."""
    needed, optional = FIELDS_BY_SORT[sort_of(source)]
    formatted = {
        "size": source.size and format_memory(source.size),
        "cluster": source.cluster and source.cluster.name,
        "credential": source.credential and source.credential.name,
    }
    fields = [*needed, *optional]
    if source.claim:
        fields += ["size", "access"]
    return {field: formatted[field] if field in formatted else getattr(source, field) for field in fields}


def _kind_specific_fields() -> dict[str, Any]:
    """The fields of all kinds, for the OpenAPI document. A response has only those of its own kind."""
    others = {"labels": serializers.DictField(required=False), "create": serializers.BooleanField(required=False)}
    names = (field for needed, optional in FIELDS_BY_SORT.values() for field in (*needed, *optional))
    return {name: serializers.CharField(required=False, allow_null=True) for name in names} | others


class DataSourceSerializer(NamedSerializer, ScopedSerializer):
    """A data source also has the fields that its kind takes."""

    kind = serializers.CharField(help_text="volume, nfs, bucket or git.")
    state = serializers.CharField(help_text="pending, ready or failed.")
    note = serializers.CharField()
    home_of = serializers.CharField(source="home_of.key", allow_null=True)
    made_by = serializers.CharField(source="owner.name", allow_null=True, help_text="Of a researcher's own volume.")

    etag_ignored_fields = "state", "note"

    def get_fields(self) -> dict[str, Any]:
        # A serializer has an attribute of its own by this name.
        fields = super().get_fields() | {"read_only": serializers.BooleanField()}
        is_for_openapi = getattr(self.context.get("view"), "swagger_fake_view", False)
        return fields | _kind_specific_fields() if is_for_openapi else fields

    def to_representation(self, source: DataSource) -> dict[str, Any]:
        return super().to_representation(source) | data_source_settings(source)


class CredentialSerializer(NamedSerializer, ScopedSerializer):
    kind = serializers.CharField()
    personal = serializers.BooleanField(source="is_personal")
    server = serializers.CharField()
    variables = string_list_field()
    changed_at = serializers.DateTimeField()


class FileSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    kind = serializers.CharField(help_text="file, folder, or link for what cannot be opened.")
    size = serializers.IntegerField(allow_null=True)
    modified_at = serializers.DateTimeField(allow_null=True)


class CredentialViewSet(SharedOrPersonalViewSet):
    queryset = Credential.objects.select_related("scope")
    serializer_class = CredentialSerializer
    noun = "credential"
    spec_class = CredentialSpec
    save = save_credential
    filter_sets = {
        "list": SHARED_OR_PERSONAL_FILTERS.extended_with(
            {"changed_at": column_order("changed_at")},
            kind=choice_filter(Credential.Kind.values, "kind"),
        )
    }

    def lock(self, credential: Credential) -> None:
        lock_catalog(Credential)

    def destroy(self, request: Request, name: str) -> Response:
        delete_credential(self.principal, self.get_object())
        return Response(status=204)


class DataSourceViewSet(OwnedViewSet):
    queryset = DataSource.objects.select_related("scope", "cluster", "credential", "home_of", "owner")
    serializer_class = DataSourceSerializer
    noun = "data source"
    spec_class = DataSourceSpec
    save = save_data_source
    filter_sets = {
        "list": SCOPED_FILTERS.extended_with(
            {"kind": column_order("kind")},
            kind=choice_filter(DataSource.Kind.values, "kind"),
            state=choice_filter(
                [state for state in DataSource.State.values if state != DataSource.State.REMOVING], "state"
            ),
        )
    }

    def lock(self, source: DataSource) -> None:
        if self.action == "destroy":
            lock_site(self.principal)
        else:
            lock_catalog(DataSource)

    @property
    def query(self) -> FileQuery:
        return FileQuery.parse(self.request.GET.dict())

    @extend_schema(parameters=[OpenApiParameter("erase", bool, description="Erases a volume's data too.")])
    def destroy(self, request: Request, name: str) -> Response:
        delete_data_source(self.principal, self.get_object(), erase=Removal.parse(request.GET.dict()).erase)
        return Response(status=204)

    @extend_schema(
        summary="List a folder",
        parameters=[_PATH_PARAMETER, OpenApiParameter("cursor", description="From the last page's `next`.")],
        responses=unpaged_schema(FileSerializer),
    )
    @action(detail=True, url_path="files", pagination_class=None)
    def list_files(self, request: Request, name: str) -> Response:
        """A page has up to 1,000 entries."""
        listing = files.list_files(self.principal, self.get_object(), self.query.path, self.query.cursor)
        next_url = listing.cursor and replace_query_param(request.build_absolute_uri(), "cursor", listing.cursor)
        return Response({"results": FileSerializer(listing.results, many=True).data, "next": next_url or None})

    @extend_schema(summary="Download a file", parameters=[_PATH_PARAMETER], responses=BINARY_RESPONSES)
    @action(detail=True)
    @calls_out
    def file(self, request: Request, name: str) -> StreamingHttpResponse:
        size, chunks = files.read_file(self.principal, self.get_object(), self.query.path)
        return download_response(request, self.query.path, size, chunks)

    @extend_schema(
        summary="Upload a file",
        parameters=[_PATH_PARAMETER, OpenApiParameter("overwrite", bool, description="Replaces a file that is there.")],
        request={"application/octet-stream": bytes},
        responses={204: None},
    )
    @file.mapping.put
    def upload(self, request: Request, name: str) -> Response:
        """The body is the file, with a `Content-Length`."""
        source = self.get_object()
        query = self.query
        files.write_file(self.principal, source, query.path, Upload(request), overwrite=query.overwrite)
        return Response(status=204)

    @extend_schema(
        summary="Delete a file or a folder",
        parameters=[
            _PATH_PARAMETER,
            OpenApiParameter("recursive", bool, description="Deletes a folder with all in it."),
        ],
        responses={204: None},
    )
    @file.mapping.delete
    def delete_file(self, request: Request, name: str) -> Response:
        files.delete_file(self.principal, self.get_object(), self.query.path, recursive=self.query.recursive)
        return Response(status=204)

    @extend_schema(
        summary="Download a folder as a tar",
        parameters=[_PATH_PARAMETER],
        responses={(200, "application/octet-stream"): bytes},
    )
    @action(detail=True)
    @calls_out
    def archive(self, request: Request, name: str) -> StreamingHttpResponse:
        """It has no `Content-Length`. What cannot be read is left out, and named in `TURNWELL-LEFT-OUT.txt`."""
        file_name, chunks = files.read_archive(self.principal, self.get_object(), self.query.path)
        return download_response(request, file_name, None, chunks)

    @extend_schema(summary="Make a folder", parameters=[_PATH_PARAMETER], request=None, responses={204: None})
    @action(detail=True, methods=["post"])
    @calls_out
    def folder(self, request: Request, name: str) -> Response:
        files.make_folder(self.principal, self.get_object(), self.query.path)
        return Response(status=204)

    @extend_schema(summary="Rename a file or a folder", request=Renaming, responses={204: None})
    @action(detail=True, methods=["post"])
    @calls_out
    def rename(self, request: Request, name: str) -> Response:
        source = self.get_object()
        renaming = Renaming.parse(request.data)
        files.rename_file(self.principal, source, renaming.path, renaming.to)
        return Response(status=204)
