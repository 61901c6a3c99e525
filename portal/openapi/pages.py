"""The reference: the OpenAPI document as pages."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe

from portal.openapi.contents import SUBJECTS
from portal.openapi.document import document
from portal.openapi.operations import SCHEMAS
from portal.openapi.shapes import types_of
from turnwell.errors import NotFound, unknown_name_message
from turnwell.schema import MAX_COUNT, JsonSchema

_METHODS = "get", "post", "put", "patch", "delete"
_NOUNS = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "mapping"}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    operation: JsonSchema

    @property
    def short_path(self) -> str:
        return self.path.removeprefix("/api/v1/")


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    about: str
    is_required: bool = False


def contents(request: HttpRequest) -> HttpResponse:
    words = request.GET.get("q", "")[:200].lower().split()
    routes = [each for each in _routes() if not words or _holds(each, words)]
    subjects = [
        (tag, own)
        for tag in document()["tags"]
        if (own := [each for each in routes if tag["name"] in each.operation["tags"]])
    ]
    return render(request, "reference/contents.html", {"subjects": subjects})


def operation_page(request: HttpRequest, key: str) -> HttpResponse:
    routes = {each.operation["operationId"]: each for each in _routes()}
    if not (route := routes.get(key)):
        raise NotFound(unknown_name_message("operation", key, routes))
    operation = route.operation
    replies = [(status, _resolved(reply)) for status, reply in operation["responses"].items()]
    context = {
        "route": route,
        "about": _prose(operation.get("description", "")),
        "needs_token": bool(operation.get("security")),
        "example": _example(route),
        "parameters": [
            _field(each["name"], each["schema"] | each, each.get("required", False), f"in the {each['in']}")
            for each in operation["parameters"]
        ],
        "body": _content(operation.get("requestBody", {})),
        "replies": [(status, _content(reply), _headers(reply)) for status, reply in replies if status < "400"],
        "refusals": [(status, _prose(reply["description"])) for status, reply in replies if status >= "400"],
    }
    return render(request, "reference/operation.html", context)


def object_page(request: HttpRequest, name: str) -> HttpResponse:
    if not (shape := (schemas := document()["components"]["schemas"]).get(name)):
        raise NotFound(unknown_name_message("object", name, schemas))
    context = {"name": name, "about": _prose(shape.get("description", "")), "fields": _fields(shape)}
    return render(request, "reference/object.html", context)


def _routes() -> Iterator[Route]:
    """In the order of the contents."""
    order = [route for subject in SUBJECTS.values() for route in subject.routes.split()]
    places = {route: place for place, route in enumerate(order)}
    for path, item in sorted(document()["paths"].items(), key=lambda each: places.get(each[0].split("/")[3], 0)):
        yield from (Route(method.upper(), path, item[method]) for method in _METHODS if method in item)


def _holds(route: Route, words: list[str]) -> bool:
    """In its path, its wording, or the names of its parameters and fields."""
    operation = route.operation
    parts = [route.method, route.path, *(operation.get(key, "") for key in ("operationId", "summary", "description"))]
    parts += [each["name"] for each in operation["parameters"]]
    for message in operation.get("requestBody", {}), *operation["responses"].values():
        for media in message.get("content", {}).values():
            parts += _resolved(media["schema"]).get("properties", {})
    text = " ".join(parts).lower()
    return all(word in text for word in words)


def _resolved(part: JsonSchema) -> JsonSchema:
    if "$ref" not in part:
        return part
    *_, section, name = part["$ref"].split("/")
    return document()["components"][section][name]


def _content(message: JsonSchema) -> dict[str, Any] | None:
    if not (content := message.get("content")):
        return None
    shape = next(iter(content.values()))["schema"]
    kind = _kind(shape) if "application/json" in content and "$ref" not in shape else ""
    return {"types": ", ".join(content), "kind": kind, "fields": _fields(_resolved(shape))}


def _headers(reply: JsonSchema) -> list[Field]:
    return [_field(name, each["schema"] | each) for name, each in reply.get("headers", {}).items()]


def _fields(shape: JsonSchema) -> list[Field]:
    """Only an entry, which takes no other fields, has its required ones marked. A reply has them all."""
    required = shape.get("required", []) if "additionalProperties" in shape else []
    return [_field(name, each, name in required) for name, each in shape.get("properties", {}).items()]


def _field(name: str, shape: JsonSchema, is_required: bool = False, where: str = "") -> Field:
    notes = [shape.get("description", "")]
    if choices := [each for each in shape.get("enum") or shape.get("items", {}).get("enum", []) if each]:
        notes.append(f"One of {', '.join(f'`{each}`' for each in choices)}.")
    if "integer" in types_of(shape)[:1] and "minimum" in shape and shape.get("maximum", MAX_COUNT) < MAX_COUNT:
        notes.append(f"From {shape['minimum']:,} to {shape['maximum']:,}.")
    if "default" in shape:
        notes.append(f"By default `{json.dumps(shape['default']).strip(chr(34))}`.")
    kind = format_html("{}, {}", _kind(shape), where) if where else _kind(shape)
    return Field(name, kind, _prose(" ".join(notes)), is_required)


def _kind(shape: JsonSchema) -> SafeString:
    if "$ref" in shape:
        return format_html('<a href="/reference/objects/{0}/">{0}</a>', shape["$ref"].removeprefix(SCHEMAS))
    if choices := shape.get("anyOf") or shape.get("oneOf") or shape.get("allOf"):
        return format_html_join(" or ", "{}", ((_kind(each),) for each in choices))
    first, *others = types_of(shape) or ["string" if "enum" in shape else "anything"]
    inner = shape.get("items" if first == "array" else "additionalProperties")
    if first == "array" or (first == "object" and isinstance(inner, dict) and inner):
        each = _kind(inner or {})
        noun = format_html(
            "{} of ({})" if " or " in each else "{} of {}", "list" if first == "array" else "mapping", each
        )
    else:
        noun = escape("time" if shape.get("format") == "date-time" else _NOUNS.get(first, first))
    return format_html("{} or null", noun) if "null" in others else noun


def _prose(text: str) -> SafeString:
    return mark_safe(re.sub("`([^`]+)`", r"<code>\1</code>", escape(text.strip())))


def _example(route: Route) -> str:
    """What is needed, with capitals in place of the values."""
    operation, path = route.operation, re.sub(r"{(\w+)}", lambda match: match[1].upper(), route.path)
    needed = [each["name"] for each in operation["parameters"] if each["in"] == "query" and each.get("required")]
    address = f"{settings.PUBLIC_URL}{path}?{'&'.join(f'{name}={name.upper()}' for name in needed)}".rstrip("?")
    lines = [f"curl {'' if route.method == 'GET' else f'-X {route.method} '}{shlex.quote(address)}"]
    lines += ['-H "Authorization: Bearer $TURNWELL_TOKEN"'] if operation.get("security") else []
    if content := operation.get("requestBody", {}).get("content"):
        lines.append("--json @body.json" if "application/json" in content else "--data-binary @FILE")
    return " \\\n  ".join(lines)
