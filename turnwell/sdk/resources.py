"""What the client's collections share."""

import string
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from turnwell.errors import Invalid, NotFound
from turnwell.references import DEPARTMENT, PERSONAL, PROJECT, Reference, bare_name, split_credential_reference
from turnwell.sdk.connection import Connection, path_to
from turnwell.sdk.record import Record, key_of

R = TypeVar("R", bound=Record)
T = TypeVar("T", bound=Record)


def keyed(idempotency_key: str | None) -> dict[str, str]:
    """Any text will do, though a header can hold only some."""
    return {"Idempotency-Key": quote(idempotency_key, safe=string.punctuation)} if idempotency_key else {}


def unless_changed(thing: object) -> dict[str, str]:
    return {"If-Match": thing.etag} if isinstance(thing, Record) and thing.etag else {}


def key_in_place(name: str, fields: Mapping[str, Any] | Record) -> str:
    """The key of the one that has this name in the place that `fields` give, if they give one."""
    if not (PROJECT in fields or DEPARTMENT in fields):
        return name
    place = Reference.within(bare_name(name), project=fields.get(PROJECT), department=fields.get(DEPARTMENT))
    owner = Reference.parse(split_credential_reference(name)[1]).owner
    if owner and owner.lower() != place.owner.lower():
        raise Invalid.at("name", f"{name} names another owner than its `project` or `department` does.")
    return f"{PERSONAL}.{place}" if fields.get("personal") else str(place)


class Routes:
    def __init__(self, connection: Connection) -> None:
        self._portal = connection

    def _one(self, kind: type[T], method: str, path: str, body: object = None, /, **query: Any) -> T:
        return kind(*self._portal.exchange(method, path, body, query))

    def _each(self, kind: type[T], path: str, /, **query: Any) -> Iterator[T]:
        return map(kind, self._portal.each(path, **query))

    def _text(self, method: str, path: str, body: object = None, /, **query: Any) -> str:
        with self._portal.open(method, path, body, query) as response:
            return response.read().decode(errors="replace")


class Listed(Routes, Generic[R]):
    def __init__(self, connection: Connection, route: str, kind: type[R]) -> None:
        super().__init__(connection)
        self._route, self._kind = route, kind

    def list(self, *, page_size: int | None = None, **filters: Any) -> Iterator[R]:
        """All that match, fetched a page at a time. The filters and `ordering` are the API's."""
        if "limit" in filters:
            raise TypeError("A list has no limit. Stop reading it, as with itertools.islice; or give page_size.")
        return self._each(self._kind, f"{self._route}/", limit=page_size, **filters)

    def _path(self, thing: object, action: str = "") -> str:
        return path_to(self._route, key_of(thing), action)

    def _act(self, thing: object, action: str, body: object = None) -> R:
        return self._one(self._kind, "POST", self._path(thing, action), body)

    def _post(self, body: object, idempotency_key: str | None = None) -> R:
        return self._kind(*self._portal.exchange("POST", f"{self._route}/", body, {}, keyed(idempotency_key)))


class Readable(Listed[R]):
    def get(self, key: str | R) -> R:
        return self._one(self._kind, "GET", self._path(key))


class Creatable(Listed[R]):
    def create(self, **fields: Any) -> R:
        return self._post(fields)


class Changeable(Readable[R]):
    def update(self, key: str | R, /, **fields: Any) -> R:
        """None clears a field. Given a record with an `etag`, this raises `Stale` if the thing has changed since."""
        return self._kind(*self._portal.exchange("PATCH", self._path(key), fields, {}, unless_changed(key)))


class Deletable(Listed[R]):
    def delete(self, key: str | R) -> None:
        self._portal.call("DELETE", self._path(key))


class Decidable(Readable[R]):
    def approve(self, key: str | R, comment: str = "") -> R:
        return self._act(key, "approve", {"comment": comment})

    def reject(self, key: str | R, comment: str = "") -> R:
        return self._act(key, "reject", {"comment": comment})

    def cancel(self, key: str | R) -> R:
        return self._act(key, "cancel")


class Named(Creatable[R], Changeable[R]):
    """Its fields are the site file's."""

    def save(self, name: str, /, **fields: Any) -> R:
        """Changes the one of that name, or else creates it."""
        try:
            return self.update(name, **fields)
        except NotFound:
            return self.create(**{"name": name} | fields)


class Items(Named[R], Deletable[R]):
    pass


class Owned(Named[R]):
    """Named within a project, a department or the site. A key is NAME or, where several have that, OWNER.NAME."""

    def save(self, name: str, /, **fields: Any) -> R:
        """Changes the one of that name, or else creates it. With `project` or `department`, it means the one there.

        It never moves one. `move` does, and so does `update` of a record or of OWNER.NAME.
        """
        key = key_in_place(name, fields)
        try:
            return self.update(key, **fields)
        except NotFound:
            if "." in name and not fields.keys() & {PROJECT, DEPARTMENT}:
                raise
            return self.create(**{"name": bare_name(name)} | fields)

    def move(self, key: str | R, /, **fields: Any) -> R:
        """To the `project` or `department` in `fields`, or with `project=None` to the site. Other fields change too."""
        present = self.get(key)
        return self.update(key_in_place(present["name"], present), **fields)

    def _path(self, thing: object, action: str = "") -> str:
        if isinstance(thing, Record) and "name" in thing:
            thing = key_in_place(thing["name"], thing)
        return super()._path(thing, action)


class OwnedItems(Owned[R], Deletable[R]):
    pass


class Setting(Routes, Generic[R]):
    """There is one, with no name."""

    def __init__(self, connection: Connection, route: str, kind: type[R]) -> None:
        super().__init__(connection)
        self._route, self._kind = f"{route}/", kind

    def get(self) -> R:
        return self._one(self._kind, "GET", self._route)

    def update(self, **fields: Any) -> R:
        return self._one(self._kind, "PATCH", self._route, fields)
