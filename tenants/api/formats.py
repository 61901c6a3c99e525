"""How bodies and lists look on the wire."""

import json
from collections.abc import Iterable, Mapping
from typing import IO, Any

from drf_spectacular.contrib.pydantic import PydanticExtension
from drf_spectacular.plumbing import ResolvedComponent
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response

from turnwell.documents import MAX_DEPTH
from turnwell.errors import Invalid, quoted


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        too_deep = Invalid.at("", f"The body is nested deeper than the limit of {MAX_DEPTH}.")
        try:
            data = json.loads(stream.read(), object_pairs_hook=_without_repeats)
        except RecursionError:
            raise too_deep from None
        except ValueError as error:
            raise Invalid.at("", f"The body is not valid JSON: {error}.") from None
        level = [data]
        for _ in range(MAX_DEPTH + 1):
            nested = (item for item in level if isinstance(item, dict | list))
            level = [child for item in nested for child in (item.values() if isinstance(item, dict) else item)]
        if level:
            raise too_deep
        return data


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise Invalid.at("", f"{quoted(key)} is given twice.")
        mapping[key] = value
    return mapping


class IgnoreAccept(DefaultContentNegotiation):
    """Each route has one format, whatever the caller's Accept header prefers."""

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: str | None = None
    ) -> tuple[BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


class Pages(CursorPagination):
    ordering = "-id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def decode_cursor(self, request: Request) -> Cursor | None:
        try:
            cursor = super().decode_cursor(request)
            if cursor and cursor.position is not None and not 0 <= int(cursor.position) < 2**63:
                raise ValueError
        except Exception:
            raise Invalid.at("cursor", "This is not a cursor. Use the address that `next` gave, unchanged.") from None
        return cursor

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"results": data, "next": self.get_next_link()})

    def get_paginated_response_schema(self, schema: Mapping[str, Any]) -> dict[str, Any]:
        link = {"type": ["string", "null"], "format": "uri"}
        return {"type": "object", "required": ["results", "next"], "properties": {"results": schema, "next": link}}


class EntrySchema(PydanticExtension):
    """Describes what an entry accepts. The stock extension describes what it would give out."""

    target_class = "turnwell.schema.Entry"
    priority = 1

    def map_serializer(self, auto_schema: Any, direction: str) -> dict[str, Any]:
        schema = self.target.model_json_schema(ref_template="#/components/schemas/{model}")
        for name, part in schema.pop("$defs", {}).items():
            auto_schema.registry.register_on_missing(ResolvedComponent(name, ResolvedComponent.SCHEMA, part, name))
        return schema
