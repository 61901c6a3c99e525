"""Refuses query parameters that would silently widen a list: unknown ones, empty ones and repeated ones.

What a route takes is read from its description in the OpenAPI document, so a view declares each parameter once.
"""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from typing import Any

from django.http import QueryDict
from django.urls import include, path
from rest_framework.request import Request

from portal.openapi.document import document_of_routes
from turnwell.errors import FieldErrors, quoted, suggest_names

_MOST_NAMED = 10
# Empty, these mean the first page, the usual size, the usual order and the top folder. None of them is a filter.
_MAY_BE_EMPTY = "cursor", "limit", "ordering", "path"
_SEARCHES = "q", "search", "target"  # in any other filter a comma only separates values
# A list that always comes whole takes these too, so that one loop can read any list.
_PAGING = "cursor", "limit"
# Words for the same thing, which are too unlike to be suggested by their spelling.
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
    """Also puts the names in lower case, since the API takes any letter case and views look for one spelling."""
    if request.method not in ("GET", "HEAD") or not request.GET or not request.resolver_match:
        return
    known = _parameters_of(request.resolver_match.func)
    if known is None:
        return
    query = QueryDict(mutable=True)
    for name, values in request.GET.lists():
        query.setlistdefault(name.strip().lower()).extend(values)
    problems = FieldErrors()
    for name, values in query.lists():
        problem = _problem_with(name, values, known)
        if problem:
            problems.add(name[:100] if name.isprintable() else quoted(name), problem)
        if len(problems.errors) == _MOST_NAMED:
            break
    problems.refuse()
    request._request.GET = query  # type: ignore[assignment]


def _problem_with(name: str, values: list[str], known: Collection[str]) -> str:
    if name not in known:
        return f"This route has no parameter {quoted(name)}. {_advice(name, known)}"
    if len(values) > 1:
        return f"It is given {len(values)} times. Give it once."
    text = values[0] if name in _SEARCHES else values[0].replace(",", "")
    if name not in _MAY_BE_EMPTY and not text.strip():
        return "It is empty. Give it a value, or leave it out."
    return ""


def _advice(name: str, known: Collection[str]) -> str:
    for words in _SYNONYMS:
        meant = [word for word in words if word in known] if name in words else []
        if meant:
            return f"Did you mean '{meant[0]}'?"
    return suggest_names(name, known) if known else "It takes none."


@cache
def _parameters_of(view: Any) -> frozenset[str] | None:
    """None for a route that shows one thing and takes no parameters: nothing there can be widened."""
    routes = [
        route for route in import_module("portal.api.urls").urlpatterns if route.callback is view
    ]  # it imports this
    description = document_of_routes([path("api/v1/", include(routes[:1]))])
    operation = next((methods.get("get") for methods in description["paths"].values()), None)
    if not operation:
        return None
    names = frozenset(parameter["name"] for parameter in operation["parameters"] if parameter["in"] == "query")
    schema = operation["responses"].get("200", {}).get("content", {}).get("application/json", {}).get("schema", {})
    if "$ref" in schema:
        schema = description["components"]["schemas"].get(schema["$ref"].rpartition("/")[2], {})
    if "results" in schema.get("properties", {}):
        return names.union(_PAGING)
    return names or None
