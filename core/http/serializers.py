"""Serializers, fields and responses that the API's views share."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.response import Response

from turnwell.quantities import rounded_gpus

_FieldReader = Callable[[serializers.Serializer[Any], Any], Any]


class CachedFieldsSerializer(serializers.Serializer[Any]):
    # Builds its fields once for the class, where DRF would copy them for every response. So only the serializer's own
    # methods may use the context. A docstring here would appear in the OpenAPI document.

    def to_representation(self, row: Any) -> dict[str, Any]:
        return {name: read(self, row) for name, read in _field_readers(type(self)).items()}


@cache
def _field_readers(serializer_class: Any) -> dict[str, _FieldReader]:
    return {name: _field_reader(serializer_class, field) for name, field in serializer_class().fields.items()}


def _field_reader(serializer_class: type, field: Any) -> _FieldReader:
    if isinstance(field, serializers.SerializerMethodField):
        return getattr(serializer_class, str(field.method_name))

    def read(serializer: object, row: Any) -> Any:
        value = row
        for name in field.source_attrs:
            value = getattr(value, name)
            if value is None:
                return None
        return field.to_representation(value)

    return read


class NamedSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    title = serializers.CharField()


class QuantityField(serializers.CharField):
    """A number, written the way that people type it, such as "2h" or "16Gi"."""

    def __init__(self, format_quantity: Callable[[int], str], *, read_only: bool = True, **kwargs: Any) -> None:
        super().__init__(read_only=read_only, **kwargs)
        self.format_quantity = format_quantity

    def to_representation(self, value: Any) -> str:
        return self.format_quantity(value)


class GpusField(serializers.FloatField):
    """A number of GPUs that may have parts, such as 0.25. A whole number is an integer."""

    def to_representation(self, value: float) -> Any:
        return rounded_gpus(value)


def string_list_field() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField())


def serialized_instances(serializer: serializers.Serializer[Any]) -> Any:
    """The rows of the list being serialized, or else the single row, so that what all need can be read in one query."""
    if isinstance(serializer.parent, serializers.ListSerializer):
        return serializer.parent.instance
    return [serializer.instance]


def serializer_response(serializer: serializers.BaseSerializer[Any], status: int = 200, **extra: Any) -> Response:
    """`extra` holds fields that are shown only once, such as a new token. They do not count towards the ETag."""
    data = serializer.data
    data.update(extra)
    return Response(data, status=status)


@cache
def unpaged_schema(serializer_class: type[serializers.Serializer[Any]]) -> serializers.Serializer[Any]:
    """The schema of an `unpaged_response`."""
    fields = {"results": serializer_class(many=True), "next": serializers.CharField(allow_null=True)}
    return inline_serializer(serializer_class.__name__.replace("Serializer", "List"), fields)


def unpaged_response(serializer_class: type[serializers.Serializer[Any]], rows: Iterable[Any]) -> Response:
    """A list that is never split into pages, in the same envelope as one that is."""
    return Response({"results": serializer_class(rows, many=True).data, "next": None})
