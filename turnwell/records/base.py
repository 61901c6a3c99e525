"""`Record`: a JSON object from the portal, with typed fields."""

from copy import deepcopy
from datetime import datetime
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

_FIELDS_IN_REPR = "id", "name", "type", "state"


class Record:
    """Fields are attributes, and times are datetimes. `record["field"]` and `to_dict()` give the JSON as it came.

    A record is a snapshot, and does not follow later changes. Fields that a newer portal has added can be read too.
    """

    etag: str | None

    def __init__(self, data: dict[str, Any], etag: str | None = None) -> None:
        # The JSON is reached through `vars`, since this class takes over both reading and setting attributes.
        vars(self).update(_data=data, etag=etag)

    def __getitem__(self, name: str) -> Any:
        return vars(self)["_data"][name]

    def __contains__(self, name: str) -> bool:
        return name in vars(self).get("_data", ())

    def get(self, name: str, default: Any = None) -> Any:
        return vars(self)["_data"].get(name, default)

    def keys(self) -> list[str]:
        return list(vars(self)["_data"])

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(vars(self)["_data"])

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other)["_data"] == vars(self)["_data"]

    def __hash__(self) -> int:
        return hash((self.get("id"), self.get("name")))

    def __repr__(self) -> str:
        names = [name for name in _FIELDS_IN_REPR if name in self] or self.keys()[:3]
        fields = ", ".join(f"{name}={self[name]!r}" for name in names)
        return f"{type(self).__name__}({fields})"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.keys()]

    if not TYPE_CHECKING:  # Hidden from type checkers, so that they report a misspelt field.

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"This {type(self).__name__} has no field {name!r}.")
            return _convert(self[name], _field_types(type(self)).get(name))

        def __setattr__(self, name: str, value: object) -> None:
            raise AttributeError("A record cannot be changed. Pass it to `update`, with the new values.")


def key_of(resource: object) -> str:
    """The id or name by which a route addresses a resource, which is given as a record or as that id or name."""
    if not isinstance(resource, Record):
        return str(resource)
    key = resource.get("id") or resource.get("name")
    if not key:
        raise TypeError("This record has no id and no name, so it cannot stand for one.")
    return str(key)


@cache
def _field_types(record_type: type) -> dict[str, Any]:
    return get_type_hints(record_type)


def _convert(value: Any, annotation: Any) -> Any:
    """Turns JSON into the type that a field is annotated with."""
    if value is None:
        return None
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is UnionType:
        return _convert(value, arguments[0])
    if origin is list:
        return [_convert(item, arguments[0]) for item in value]
    if origin is dict:
        return {name: _convert(item, arguments[1]) for name, item in value.items()}
    if annotation is datetime:
        return datetime.fromisoformat(value)
    if isinstance(annotation, type) and issubclass(annotation, Record):
        return annotation(value)
    return value
