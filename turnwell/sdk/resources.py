"""The base classes of the client's collections. A collection combines those whose methods its routes support."""

import string
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from turnwell.errors import Invalid, NotFound
from turnwell.records.base import Record, key_of
from turnwell.references import DEPARTMENT, PERSONAL, PROJECT, Reference, bare_name, split_ownership
from turnwell.sdk.connection import Connection, path_to

R = TypeVar("R", bound=Record)  # The record type of a collection.
T = TypeVar("T", bound=Record)  # The record type of one response.


def idempotency_headers(key: str | None) -> dict[str, str]:
    """The key can be any text, so characters that a header cannot hold are escaped."""
    return {"Idempotency-Key": quote(key, safe=string.punctuation)} if key else {}


def qualified_name(name: str, fields: Mapping[str, Any] | Record) -> str:
    """The reference to the resource of this name in the project or department that `fields` give, if they give one."""
    if not (PROJECT in fields or DEPARTMENT in fields):
        return name
    reference = Reference.within(bare_name(name), project=fields.get(PROJECT), department=fields.get(DEPARTMENT))
    _, unprefixed_name = split_ownership(name)
    owner = Reference.parse(unprefixed_name).owner
    if owner and owner.lower() != reference.owner.lower():
        raise Invalid.at("name", f"{name} names another owner than its `project` or `department` does.")
    return f"{PERSONAL}.{reference}" if fields.get("personal") else str(reference)


class Endpoint:
    """A part of the API. Its helpers send a request and wrap the response."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def _request(self, record_type: type[T], method: str, path: str, body: object = None, /, **query: Any) -> T:
        data, etag = self._connection.call_with_etag(method, path, body, query)
        return record_type(data, etag)

    def _paginate(self, record_type: type[T], path: str, /, **query: Any) -> Iterator[T]:
        return map(record_type, self._connection.paginate(path, **query))

    def _request_text(self, method: str, path: str, body: object = None, /, **query: Any) -> str:
        with self._connection.stream(method, path, body, query) as response:
            return response.read().decode(errors="replace")


class Listable(Endpoint, Generic[R]):
    def __init__(self, connection: Connection, route: str, record_type: type[R]) -> None:
        super().__init__(connection)
        self._route = route
        self._record_type = record_type

    def list(self, *, page_size: int | None = None, **filters: Any) -> Iterator[R]:
        """All records that match, fetched a page at a time. The filters and `ordering` are the API's."""
        if "limit" in filters:
            raise TypeError("A list has no limit. Stop reading it, as with itertools.islice; or give page_size.")
        return self._paginate(self._record_type, f"{self._route}/", limit=page_size, **filters)

    def _path(self, resource: object, action: str = "") -> str:
        return path_to(self._route, key_of(resource), action)

    def _post_action(self, resource: object, action: str, body: object = None) -> R:
        return self._request(self._record_type, "POST", self._path(resource, action), body)

    def _create(self, body: object, idempotency_key: str | None = None) -> R:
        headers = idempotency_headers(idempotency_key)
        data, etag = self._connection.call_with_etag("POST", f"{self._route}/", body, {}, headers)
        return self._record_type(data, etag)


class Readable(Listable[R]):
    def get(self, key: str | R) -> R:
        return self._request(self._record_type, "GET", self._path(key))


class Creatable(Listable[R]):
    def create(self, **fields: Any) -> R:
        return self._create(fields)


class Updatable(Readable[R]):
    def update(self, key: str | R, /, **fields: Any) -> R:
        """None clears a field. Given a record with an `etag`, this raises `Stale` if the resource has changed since."""
        headers = {"If-Match": key.etag} if isinstance(key, Record) and key.etag else {}
        data, etag = self._connection.call_with_etag("PATCH", self._path(key), fields, {}, headers)
        return self._record_type(data, etag)


class Deletable(Listable[R]):
    def delete(self, key: str | R) -> None:
        self._connection.call("DELETE", self._path(key))


class Approvable(Readable[R]):
    def approve(self, key: str | R, comment: str = "") -> R:
        return self._post_action(key, "approve", {"comment": comment})

    def reject(self, key: str | R, comment: str = "") -> R:
        return self._post_action(key, "reject", {"comment": comment})

    def cancel(self, key: str | R) -> R:
        return self._post_action(key, "cancel")


class Named(Creatable[R], Updatable[R]):
    """Resources that are addressed by name. Their fields are those of the site file."""

    def save(self, name: str, /, **fields: Any) -> R:
        """Updates the resource of that name, or else creates it."""
        try:
            return self.update(name, **fields)
        except NotFound:
            return self.create(**{"name": name} | fields)


class DeletableNamed(Named[R], Deletable[R]):
    pass


class Owned(Named[R]):
    """Resources that are named within a project, a department or the site.

    A key is NAME or, where several owners use that name, OWNER.NAME.
    """

    def save(self, name: str, /, **fields: Any) -> R:
        """Updates the resource of that name, or else creates it. `project` or `department` says whose is meant.

        This never moves a resource to another owner. `move` does, and so does `update` of a record or of OWNER.NAME.
        """
        key = qualified_name(name, fields)
        try:
            return self.update(key, **fields)
        except NotFound:
            if "." in name and not fields.keys() & {PROJECT, DEPARTMENT}:
                raise
            return self.create(**{"name": bare_name(name)} | fields)

    def move(self, key: str | R, /, **fields: Any) -> R:
        """Moves a resource to the given `project` or `department`, or with `project=None` to the site.

        Any other fields are updated too.
        """
        current = self.get(key)
        return self.update(qualified_name(current["name"], current), **fields)

    def _path(self, resource: object, action: str = "") -> str:
        if isinstance(resource, Record) and "name" in resource:
            resource = qualified_name(resource["name"], resource)
        return super()._path(resource, action)


class DeletableOwned(Owned[R], Deletable[R]):
    pass


class Singleton(Endpoint, Generic[R]):
    """A resource of which there is only one, such as the site's policy."""

    def __init__(self, connection: Connection, route: str, record_type: type[R]) -> None:
        super().__init__(connection)
        self._route = f"{route}/"
        self._record_type = record_type

    def get(self) -> R:
        return self._request(self._record_type, "GET", self._route)

    def update(self, **fields: Any) -> R:
        return self._request(self._record_type, "PATCH", self._route, fields)
