"""Time zones by name, for dates that people type."""

from functools import cache
from typing import Annotated
from urllib.parse import unquote
from zoneinfo import available_timezones

from django.http import HttpRequest
from pydantic import AfterValidator

from turnwell.errors import quoted, suggest_names
from turnwell.schema import single_line

ZONE_COOKIE = "turnwell-zone"  # the pages' script sets this cookie to the browser's zone


@cache
def _zones_by_lower_name() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def known_zone(name: str) -> str | None:
    """The zone's proper name, for a name in any letter case. None if there is no such zone."""
    return "UTC" if name.upper() == "UTC" else _zones_by_lower_name().get(name.lower())


def browser_zone(request: HttpRequest) -> str:
    return known_zone(unquote(request.COOKIES.get(ZONE_COOKIE, ""))) or "UTC"


def _parse_zone(name: str) -> str:
    zone = known_zone(name)
    if zone:
        return zone
    suggestion = suggest_names(name, _zones_by_lower_name().values())
    advice = suggestion if suggestion.endswith("?") else "Name it like Europe/Paris."
    raise ValueError(f"{quoted(name)} is not a time zone. {advice}")


ZoneName = Annotated[str, single_line(100), AfterValidator(_parse_zone)]
