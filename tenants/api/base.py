"""What the API's views share."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, TypeVar

from drf_spectacular.utils import extend_schema, extend_schema_view, inline_serializer
from rest_framework import mixins, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from tenants.api.filters import NAMED, PAGING, PLAIN, SCOPED, FilterSet
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.services.saving import Saving
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import Invalid
from turnwell.schema import Spec

Handler = TypeVar("Handler")


def calls_out(handler: Handler) -> Handler:
    """Marks one that waits for a cluster, a store or a provider, so that no transaction is held open around it."""
    handler.calls_out = True  # type: ignore[attr-defined]
    return handler


def keeps_its_key(handler: Handler) -> Handler:
    """Marks one that passes the Idempotency-Key to its service. A repeat then shows what was made, as it is now."""
    handler.keeps_its_key = True  # type: ignore[attr-defined]
    return handler


def keep_body(request: Request) -> None:
    """For a view whose service `checks_remotely`, and so reads the request twice. Call it before `request.data`."""
    _ = request.body


class ListViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    # Lists what the caller may see of `queryset`. A docstring here would appear in the OpenAPI document.

    selections: ClassVar[Mapping[str, FilterSet]] = {}  # by action: "list", and any other that gives a `page`

    @property
    def selection(self) -> FilterSet:
        return self.selections.get(self.action, PLAIN)

    @property
    def principal(self) -> Principal:
        return principal_of(self.request)

    def get_queryset(self) -> Any:
        rows: Any = super().get_queryset()
        return rows.none() if getattr(self, "swagger_fake_view", False) else rows.visible_to(self.principal)

    @property
    def filters(self) -> dict[str, Any]:
        """The parameters that its selection leaves to the view."""
        shared = *PAGING, *self.selection.filters
        return {key: value for key, value in self.request.GET.items() if value and key not in shared}

    def paginate_queryset(self, queryset: Any) -> Any:
        return super().paginate_queryset(self.selection.narrowed(queryset, self.request.GET, self.principal))

    def page(self, rows: Any, serializer: type[serializers.Serializer[Any]]) -> Response:
        return self.get_paginated_response(serializer(self.paginate_queryset(rows), many=True).data)

    def show(self, row: Any, status: int = 200, **extra: Any) -> Response:
        return shown(self.get_serializer(row), status, **extra)


class NamedResource(mixins.RetrieveModelMixin, ListViewSet):
    # A thing that the site file can also hold: the same entry, saved by the same service.

    lookup_field = "name"
    noun: ClassVar[str]
    entry: ClassVar[type[Spec]]
    save: ClassVar[Callable[[Principal, Any, Saving], Any]]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "entry"):
            takes_entry = extend_schema(request=cls.entry)
            extend_schema_view(create=takes_entry, partial_update=takes_entry)(cls)
            cls.selections = {"list": SCOPED if issubclass(cls.entry, ScopedSpec) else NAMED, **cls.selections}

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if self.action in ("create", "partial_update"):
            keep_body(request)

    def get_object(self) -> Any:
        return self.get_queryset().fetch(self.kwargs["name"], self.noun)

    def create(self, request: Request) -> Response:
        return self.saved(type(self).save, self.entry.parse(request.data), Saving.CREATE)

    def partial_update(self, request: Request, name: str) -> Response:
        return self.saved(type(self).save, self.changes_to(self.get_object()), Saving.UPDATE)

    def changes_to(self, row: Any) -> Any:
        """The request's body, as an entry for the row."""
        data = self.request.data
        entry: Any = self.entry.parse({"name": row.name, **data} if isinstance(data, dict) else None)
        if entry.name.lower() == row.name.lower():
            return entry
        if hasattr(self, "rename") and not issubclass(self.entry, ScopedSpec):
            raise Invalid.at("name", "A name is not changed here. POST the new one to this address plus rename/.")
        raise Invalid.at("name", "A name never changes. Change the title instead.")

    def saved(self, save: Callable[[Principal, Any, Saving], Any], entry: Any, saving: Saving) -> Response:
        row = save(self.principal, entry, saving)
        return self.show(self.get_queryset().get(pk=row.pk), 201 if saving is Saving.CREATE else 200)


class ForAdministrators(APIView):
    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        principal_of(request).require_administrator("see or change this")


class CachedFieldsSerializer(serializers.Serializer[Any]):
    # Sets up its fields once for the class, where DRF would copy them for each reply. So only its own methods may
    # use the context. A docstring here would appear in the OpenAPI document.

    def to_representation(self, row: Any) -> dict[str, Any]:
        return {name: show(self, row) for name, show in _ways_to_show(type(self))}


@cache
def _ways_to_show(kind: Any) -> list[tuple[str, Callable[[Any, Any], Any]]]:
    def way(field: Any) -> Callable[[Any, Any], Any]:
        if isinstance(field, serializers.SerializerMethodField):
            return getattr(kind, str(field.method_name))
        read = attrgetter(field.source) if len(field.source_attrs) == 1 else field.get_attribute
        return lambda _, row: None if (value := read(row)) is None else field.to_representation(value)

    return [(name, way(field)) for name, field in kind().fields.items()]


class NamedSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    title = serializers.CharField()


def shown(serializer: Any, status: int = 200, **extra: Any) -> Response:
    """`extra` is what is shown this once, and so is no part of the ETag."""
    data = serializer.data
    data.update(extra)
    return Response(data, status=status)


def given(request: Request) -> dict[str, Any]:
    """The parameters of a list that is never split into pages."""
    return {name: value for name, value in request.GET.items() if value and name not in ("cursor", "limit")}


def query(entry: type[Spec]) -> Any:
    """Among a view's `parameters`, it stands for each of the entry's fields."""
    return entry


def words() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField())


@cache
def whole_list(item: type[serializers.Serializer[Any]]) -> Any:
    """The schema of a list that is never split into pages."""
    fields = {"results": item(many=True), "next": serializers.CharField(allow_null=True)}
    return inline_serializer(item.__name__.replace("Serializer", "List"), fields)


def unpaged(item: type[serializers.Serializer[Any]], rows: Any) -> Response:
    return Response({"results": item(rows, many=True).data, "next": None})


class ScopedSerializer(serializers.Serializer[Any]):
    """Says where a row with a `scope` belongs. With neither a project nor a department, that is the site."""

    project = serializers.SerializerMethodField()
    department = serializers.SerializerMethodField()

    def get_project(self, row: Any) -> str | None:
        return row.scope and row.scope.name_if("project")

    def get_department(self, row: Any) -> str | None:
        return row.scope and row.scope.name_if("department")


class Formatted(serializers.CharField):
    """A number, written the way that it is typed."""

    def __init__(self, show: Callable[[int], str], **kwargs: Any) -> None:
        super().__init__(read_only=True, **kwargs)
        self.show = show

    def to_representation(self, value: Any) -> str:
        return self.show(value)
