"""The endpoints of the model registry.

A model is named PROJECT.NAME, or NAME where that is unambiguous. A version is a number, an alias, or `latest`.
"""

from django.http import StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import NAME_ORDER, column_order, text_order
from experiments.api.results import TAR_RESPONSES
from experiments.api.serializers import RegisteredModelSerializer, VersionSerializer
from experiments.models import RegisteredModel, Version
from experiments.registry import services
from experiments.services.downloads import code_response, version_response
from experiments.specs.registry import AliasSpec, ModelChange
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, scope_filters, search_filter

_VERSION_PATH = "versions/(?P<version>[^/]+)"
_VERSION_PARAMETERS = [OpenApiParameter("version", str, OpenApiParameter.PATH)]


class RegisteredModelViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = RegisteredModel.objects.with_related()
    serializer_class = RegisteredModelSerializer
    lookup_field = "name"
    lookup_value_regex = "[^/]+"
    filter_sets = {
        "list": FilterSet(
            {"q": search_filter("name or description", "name", "description"), **scope_filters("project")},
            NAME_ORDER | {"project": text_order("project__name"), "changed_at": column_order("changed_at")},
        ),
        "versions": FilterSet({"q": search_filter("description", "description")}, {"version": column_order("number")}),
    }

    def lock(self, row: RegisteredModel | Version) -> None:
        model = row.model if isinstance(row, Version) else row
        services.lock_models(model.project_id)

    def get_object(self) -> RegisteredModel:
        return self.get_queryset().fetch(self.kwargs["name"])

    @extend_schema(request=ModelChange)
    def partial_update(self, request: Request, name: str) -> Response:
        services.set_description(self.principal, self.get_object(), ModelChange.parse(request.data).description)
        return self.row_response(self.get_object())

    def destroy(self, request: Request, name: str) -> Response:
        services.delete_model(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="List a model's versions", responses=VersionSerializer(many=True))
    @action(detail=True)
    def versions(self, request: Request, name: str) -> Response:
        page = self.paginate_queryset(self.get_object().versions.with_related())
        return self.get_paginated_response(VersionSerializer(page, many=True, context={"request": request}).data)

    @extend_schema(
        summary="Get a version",
        responses=VersionSerializer,
        parameters=_VERSION_PARAMETERS,
        operation_id="models_version_retrieve",
    )
    @action(detail=True, url_path=_VERSION_PATH)
    def one_version(self, request: Request, name: str, version: str) -> Response:
        return Response(VersionSerializer(self.get_object().version(version), context={"request": request}).data)

    @extend_schema(summary="Delete a version", responses={204: None}, parameters=_VERSION_PARAMETERS)
    @one_version.mapping.delete
    def delete_version(self, request: Request, name: str, version: str) -> Response:
        services.delete_version(self.principal, self.get_object().version(version))
        return Response(status=204)

    @extend_schema(summary="Download a version as a tar", responses=TAR_RESPONSES, parameters=_VERSION_PARAMETERS)
    @action(detail=True, url_path=f"{_VERSION_PATH}/download")
    def download(self, request: Request, name: str, version: str) -> StreamingHttpResponse:
        return version_response(request, self.principal, self.get_object().version(version))

    @extend_schema(summary="Download a version's code", responses=TAR_RESPONSES, parameters=_VERSION_PARAMETERS)
    @action(detail=True, url_path=f"{_VERSION_PATH}/code")
    def code(self, request: Request, name: str, version: str) -> StreamingHttpResponse:
        return code_response(request, self.principal, self.get_object().version(version))

    @extend_schema(
        summary="Give a version an alias",
        request=AliasSpec,
        responses=VersionSerializer,
        parameters=_VERSION_PARAMETERS,
    )
    @action(detail=True, methods=["post"], url_path=f"{_VERSION_PATH}/alias")
    def alias(self, request: Request, name: str, version: str) -> Response:
        """An alias that another version has is moved."""
        chosen = self.get_object().version(version)
        services.set_alias(self.principal, chosen, AliasSpec.parse(request.data).alias)
        return Response(VersionSerializer(chosen.model.version(str(chosen.number)), context={"request": request}).data)

    @extend_schema(
        summary="Take an alias away",
        responses={204: None},
        parameters=[OpenApiParameter("alias", str, OpenApiParameter.PATH)],
    )
    @action(detail=True, methods=["delete"], url_path="aliases/(?P<alias>[^/]+)")
    def unalias(self, request: Request, name: str, alias: str) -> Response:
        services.remove_alias(self.principal, self.get_object(), alias)
        return Response(status=204)
