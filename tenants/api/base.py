"""The base classes of the API's views."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import buffer_body
from core.http.ordering import Orderings
from core.http.serializers import serializer_response
from tenants.api.filters import NAMED_FILTERS, NO_FILTERS, PAGING_PARAMETERS, SCOPED_FILTERS, FilterSet
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.services.saving import SaveMode
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import Invalid
from turnwell.schema import Spec

SaveService = Callable[[Principal, Any, SaveMode], Any]


class ListViewSet(BaseAPIView, mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    # Lists what the caller may see of `queryset`. A docstring here would appear in the OpenAPI document.

    filter_sets: ClassVar[Mapping[str, FilterSet]] = {}  # by action: "list", and any other that returns a page

    @property
    def filter_set(self) -> FilterSet:
        return self.filter_sets.get(self.action, NO_FILTERS)

    @property
    def orderings(self) -> Orderings:
        filter_set = self.filter_set
        return Orderings(filter_set.orders, filter_set.default_ordering)

    @property
    def principal(self) -> Principal:
        return principal_of(self.request)

    @property
    def view_parameters(self) -> dict[str, Any]:
        """The query parameters that neither paging nor the filter set applies, and which are left to the view."""
        applied = {*PAGING_PARAMETERS, *self.filter_set.filters}
        return {name: value for name, value in self.request.GET.items() if value and name not in applied}

    def get_queryset(self) -> Any:
        rows: Any = super().get_queryset()
        if getattr(self, "swagger_fake_view", False):  # the OpenAPI document is being generated, with no caller
            return rows.none()
        return rows.visible_to(self.principal)

    def paginate_queryset(self, queryset: Any) -> Any:
        return super().paginate_queryset(self.filter_set.filter_queryset(queryset, self.request.GET, self.principal))

    def page_response(self, rows: Any, serializer_class: type[serializers.Serializer[Any]]) -> Response:
        return self.get_paginated_response(serializer_class(self.paginate_queryset(rows), many=True).data)

    def row_response(self, row: Any, status: int = 200, **extra: Any) -> Response:
        return serializer_response(self.get_serializer(row), status, **extra)


class NamedViewSet(mixins.RetrieveModelMixin, ListViewSet):
    # For a resource that the site file can also hold. Both parse the same spec, and save it through the same service.

    lookup_field = "name"
    noun: ClassVar[str]
    spec_class: ClassVar[type[Spec]]
    save: ClassVar[SaveService]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "spec_class"):
            takes_spec = extend_schema(request=cls.spec_class)
            extend_schema_view(create=takes_spec, partial_update=takes_spec)(cls)
            list_filters = SCOPED_FILTERS if issubclass(cls.spec_class, ScopedSpec) else NAMED_FILTERS
            cls.filter_sets = {"list": list_filters, **cls.filter_sets}

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.action in ("create", "partial_update"):
            buffer_body(request)

    def get_object(self) -> Any:
        return self.get_queryset().fetch(self.kwargs["name"], self.noun)

    def create(self, request: Request) -> Response:
        return self.save_and_respond(type(self).save, self.spec_class.parse(request.data), SaveMode.CREATE)

    def partial_update(self, request: Request, name: str) -> Response:
        return self.save_and_respond(type(self).save, self.parse_changes(self.get_object()), SaveMode.UPDATE)

    def parse_changes(self, row: Any) -> Any:
        """Parses the request's body as a spec for this row. The body may repeat the row's name, but not change it."""
        data = self.request.data
        spec: Any = self.spec_class.parse({"name": row.name, **data} if isinstance(data, dict) else None)
        if spec.name.lower() == row.name.lower():
            return spec
        if hasattr(self, "rename") and not issubclass(self.spec_class, ScopedSpec):
            raise Invalid.at("name", "A name is not changed here. POST the new one to this address plus rename/.")
        raise Invalid.at("name", "A name never changes. Change the title instead.")

    def save_and_respond(self, save: SaveService, spec: Any, mode: SaveMode) -> Response:
        row = save(self.principal, spec, mode)
        return self.row_response(self.get_queryset().get(pk=row.pk), 201 if mode is SaveMode.CREATE else 200)


class AdministratorView(BaseAPIView):
    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        principal_of(request).require_administrator("see or change this")
