"""How bodies look on the wire."""

import json
from collections.abc import Iterable
from typing import IO, Any

from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request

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
