"""Refuses query parameters that would silently widen a list: unknown ones, empty ones and repeated ones.

A route's parameters are read from its OpenAPI description, so a view declares each parameter only once.
"""

from collections.abc import Callable, Collection
from functools import cache

from django.http import QueryDict
from django.urls import include, path
from rest_framework.request import Request

from portal.api.urls import urlpatterns
from portal.openapi.document import document_for_routes
from turnwell.errors import FieldErrors, quoted, suggest_names

_MAX_ERRORS = 10
# When empty, these mean the first page, the default size, the default order and the top folder. None is a filter.
_MAY_BE_EMPTY = "cursor", "limit", "ordering", "path"
_FREE_TEXT = "q", "search", "target"  # in any other filter, a comma only separates values
# A list that is never split into pages accepts these too, so that one loop in a client can read any list.
_PAGING = "cursor", "limit"
# Names for the same thing whose spellings are too different for `suggest_names`.
_SYNONYMS = (
    ("account", "requester", "person", "actor", "email", "user", "username", "owner"),
    ("q", "search", "name", "query", "text"),
    ("state", "status"),
    ("ordering", "sort", "order", "order_by"),
    ("limit", "page_size", "per_page", "size", "count"),
    ("cursor", "page", "offset"),
    ("since", "start", "from", "after"),
    ("until", "end", "to", "before"),
    ("kind", "type"),
)


def check_query(request: Request) -> None:
    """Also lower-cases the parameters' names, since the API accepts any letter case and views look for one."""
    if request.method not in ("GET", "HEAD") or not request.GET or not request.resolver_match:
        return
    known = _known_parameters(request.resolver_match.func)
    if known is None:
        return
    query = QueryDict(mutable=True)
    for name, values in request.GET.lists():
        query.setlistdefault(name.strip().lower()).extend(values)
    errors = FieldErrors()
    for name, values in query.lists():
        error = _find_error(name, values, known)
        if error:
            errors.add(name[:100] if name.isprintable() else quoted(name), error)
        if len(errors.errors) == _MAX_ERRORS:
            break
    errors.raise_if_any()
    request._request.GET = query  # type: ignore[assignment]


def _find_error(name: str, values: list[str], known: Collection[str]) -> str:
    if name not in known:
        return f"This route has no parameter {quoted(name)}. {_suggest_parameter(name, known)}"
    if len(values) > 1:
        return f"It is given {len(values)} times. Give it once."
    text = values[0] if name in _FREE_TEXT else values[0].replace(",", "")
    if name not in _MAY_BE_EMPTY and not text.strip():
        return "It is empty. Give it a value, or leave it out."
    return ""


def _suggest_parameter(name: str, known: Collection[str]) -> str:
    synonyms = next((group for group in _SYNONYMS if name in group), ())
    for synonym in synonyms:
        if synonym in known:
            return f"Did you mean '{synonym}'?"
    return suggest_names(name, known) if known else "It takes none."


@cache
def _known_parameters(view: Callable[..., object]) -> frozenset[str] | None:
    """Returns None for a route that shows one object and takes no parameters, since nothing there can be widened."""
    routes = [route for route in urlpatterns if route.callback is view]
    document = document_for_routes([path("api/v1/", include(routes[:1]))])
    operation = next((methods.get("get") for methods in document["paths"].values()), None)
    if not operation:
        return None
    names = frozenset(parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query")
    schema = operation["responses"].get("200", {}).get("content", {}).get("application/json", {}).get("schema", {})
    if "$ref" in schema:
        schema = document["components"]["schemas"].get(schema["$ref"].rpartition("/")[2], {})
    if "results" in schema.get("properties", {}):
        return names.union(_PAGING)
    return names or None
