"""Time zones by name, for dates that people type."""

from functools import cache
from typing import Annotated
from urllib.parse import unquote
from zoneinfo import available_timezones

from django.http import HttpRequest
from pydantic import AfterValidator

from turnwell.errors import quoted, suggest_names
from turnwell.schema import single_line

ZONE_COOKIE = "turnwell-zone"  # the pages' script sets it to the browser's


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def known_zone(name: str) -> str | None:
    return "UTC" if name.upper() == "UTC" else _zones().get(name.lower())


def browser_zone(request: HttpRequest) -> str:
    return known_zone(unquote(request.COOKIES.get(ZONE_COOKIE, ""))) or "UTC"


def _zone(name: str) -> str:
    if found := known_zone(name):
        return found
    near = suggest_names(name, _zones().values())
    raise ValueError(
        f"{quoted(name)} is not a time zone. {near if near.endswith('?') else 'Name it like Europe/Paris.'}"
    )


ZoneName = Annotated[str, single_line(100), AfterValidator(_zone)]
