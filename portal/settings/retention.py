"""How long what has been recorded is kept. None is for ever."""

from datetime import timedelta

from portal.settings.variables import variable
from turnwell.quantities import parse_duration


def _kept(name: str, default: str) -> timedelta | None:
    def parse(text: str) -> timedelta | None:
        return None if text.strip().lower() == "forever" else timedelta(seconds=parse_duration(text))

    return variable(name, parse, default, needs="a length of time such as 90d, of ten years at most, or forever")


KEEP_LOGS = _kept("KEEP_LOGS", "forever")
KEEP_METRICS = _kept("KEEP_METRICS", "forever")
# One variable sets both, and without it they differ.
KEEP_TIMELINES = _kept("KEEP_EVENTS", "forever")
KEEP_FEED = _kept("KEEP_EVENTS", "30d")
KEEP_REFUSALS = _kept("KEEP_REFUSALS", "90d")
