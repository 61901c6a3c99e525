"""A reply of the portal, with typed fields."""

from copy import deepcopy
from datetime import datetime
from functools import cache
from types import UnionType
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints

_SHOWN = "id", "name", "type", "state"


class Record:
    """Fields are attributes, and times are datetimes. `record["field"]` and `to_dict()` give the JSON as it came.

    A record does not follow later changes. Fields that a newer portal has added can be read too.
    """

    etag: str | None

    def __init__(self, data: dict[str, Any], etag: str | None = None) -> None:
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
        names = [name for name in _SHOWN if name in self] or self.keys()[:3]
        return f"{type(self).__name__}({', '.join(f'{name}={self[name]!r}' for name in names)})"

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.keys()]

    if not TYPE_CHECKING:  # so that a type checker finds a misspelt field

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"This {type(self).__name__} has no field {name!r}.")
            return _typed(self[name], _fields(type(self)).get(name))

        def __setattr__(self, name: str, value: object) -> None:
            raise AttributeError("A record cannot be changed. Pass it to `update`, with the new values.")


def key_of(thing: object) -> str:
    """What a route takes for a record, or for the name or id that stands in its place."""
    if isinstance(thing, Record) and not (thing := thing.get("id") or thing.get("name")):
        raise TypeError("This record has no id and no name, so it cannot stand for one.")
    return str(thing)


@cache
def _fields(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _typed(value: Any, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin is UnionType:
        return _typed(value, arguments[0])
    if origin is list:
        return [_typed(item, arguments[0]) for item in value]
    if origin is dict:
        return {name: _typed(item, arguments[1]) for name, item in value.items()}
    if kind is datetime:
        return datetime.fromisoformat(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, Record) else value
