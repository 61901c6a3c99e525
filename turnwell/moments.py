"""The ends of a range of time as people type them: a date, a time, a day's name, or a length of time ago."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo

from turnwell.errors import quoted
from turnwell.quantities import parse_duration
from turnwell.schema import parse_timestamp

_WEEKDAYS = "monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"
_LENGTH = re.compile(r"(?:[0-9.]++ ?[a-z]++ ?)+")


def parse_moment(text: str, now: datetime, zone: tzinfo | None) -> datetime:
    """A day starts at midnight in `zone`, where None means this machine's. `now` must be aware."""
    words = text.strip().lower()
    length = words.removesuffix("ago").strip()
    if words == "now":
        return now
    if _LENGTH.fullmatch(length):
        return now.astimezone(UTC) - timedelta(seconds=parse_duration(length))
    today = now.astimezone(zone).date()
    days_ago = {"today": 0, "yesterday": 1}
    days_ago |= {name: (today.weekday() - index) % 7 for index, name in enumerate(_WEEKDAYS)}
    if words in days_ago:
        moment = datetime.combine(today - timedelta(days=days_ago[words]), time())
    else:
        try:
            moment = parse_timestamp(text)
        except ValueError:
            raise ValueError(
                f"{quoted(text)} is not a date, nor a length of time ago. "
                "Write it like 2027-03-31, 2027-03-31T17:00, today, yesterday, monday, 2h or 7d."
            ) from None
    if moment.tzinfo:
        return moment
    return moment.replace(tzinfo=zone) if zone else moment.astimezone()
