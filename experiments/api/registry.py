"""A model is named PROJECT.NAME, or NAME where that is enough. A version is a number, an alias, or `latest`."""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from experiments.api.results import TAR
from experiments.api.serializers import RegisteredModelSerializer, VersionSerializer
from experiments.downloads import code_response, version_response
from experiments.entries import AliasEntry, ModelChange
from experiments.models import RegisteredModel, Version
from experiments.services import registry
from tenants import locks
from tenants.api.base import Listing
from tenants.api.selection import BY_NAME, Selection, by, by_text, holding, placed

_VERSION = "versions/(?P<version>[^/]+)"
_IN_PATH = [OpenApiParameter("version", str, OpenApiParameter.PATH)]


class Models(mixins.RetrieveModelMixin, Listing):
    queryset = RegisteredModel.objects.in_full()
    serializer_class = RegisteredModelSerializer
    lookup_field, lookup_value_regex = "name", "[^/]+"
    selections = {
        "list": Selection(
            {"q": holding("name or description", "name", "description"), **placed("project")},
            BY_NAME | {"project": by_text("project__name"), "changed_at": by("changed_at")},
        ),
        "versions": Selection({"q": holding("description", "description")}, {"version": by("number")}),
    }

    def lock(self, row: RegisteredModel | Version) -> None:
        locks.lock(f"models:{(row.model if isinstance(row, Version) else row).project_id}")

    def get_object(self) -> RegisteredModel:
        return self.get_queryset().fetch(self.kwargs["name"])

    @extend_schema(request=ModelChange)
    def partial_update(self, request: Request, name: str) -> Response:
        registry.describe(self.principal, self.get_object(), ModelChange.parse(request.data).description)
        return self.show(self.get_object())

    def destroy(self, request: Request, name: str) -> Response:
        registry.delete_model(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(responses=VersionSerializer(many=True))
    @action(detail=True)
    def versions(self, request: Request, name: str) -> Response:
        page = self.paginate_queryset(self.get_object().versions.in_full())
        return self.get_paginated_response(VersionSerializer(page, many=True, context={"request": request}).data)

    @extend_schema(responses=VersionSerializer, parameters=_IN_PATH, operation_id="models_version_retrieve")
    @action(detail=True, url_path=_VERSION)
    def one_version(self, request: Request, name: str, version: str) -> Response:
        return Response(VersionSerializer(self.get_object().version(version), context={"request": request}).data)

    @extend_schema(responses={204: None}, parameters=_IN_PATH)
    @one_version.mapping.delete
    def delete_version(self, request: Request, name: str, version: str) -> Response:
        registry.delete_version(self.principal, self.get_object().version(version))
        return Response(status=204)

    @extend_schema(responses=TAR, parameters=_IN_PATH)
    @action(detail=True, url_path=f"{_VERSION}/download")
    def download(self, request: Request, name: str, version: str) -> StreamingHttpResponse:
        return version_response(request._request, self.principal, self.get_object().version(version))

    @extend_schema(responses=TAR, parameters=_IN_PATH)
    @action(detail=True, url_path=f"{_VERSION}/code")
    def code(self, request: Request, name: str, version: str) -> StreamingHttpResponse:
        return code_response(request._request, self.principal, self.get_object().version(version))

    @extend_schema(request=AliasEntry, responses=VersionSerializer, parameters=_IN_PATH)
    @action(detail=True, methods=["post"], url_path=f"{_VERSION}/alias")
    def alias(self, request: Request, name: str, version: str) -> Response:
        """An alias that another version has is moved."""
        chosen = self.get_object().version(version)
        registry.set_alias(self.principal, chosen, AliasEntry.parse(request.data).alias)
        return Response(VersionSerializer(chosen.model.version(str(chosen.number)), context={"request": request}).data)

    @extend_schema(responses={204: None}, parameters=[OpenApiParameter("alias", str, OpenApiParameter.PATH)])
    @action(detail=True, methods=["delete"], url_path="aliases/(?P<alias>[^/]+)")
    def unalias(self, request: Request, name: str, alias: str) -> Response:
        registry.remove_alias(self.principal, self.get_object(), alias)
        return Response(status=204)
