"""Filters a list of work by when it was submitted, or by when it ended."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import AfterValidator, Field, WithJsonSchema

from core.time_zones import ZoneName
from turnwell.errors import Invalid
from turnwell.moments import parse_moment
from turnwell.schema import Spec, any_case, single_line


def _check_moment(text: str) -> str:
    """The text stays as it is, because its meaning depends on another field, the time zone."""
    parse_moment(text, timezone.now(), UTC)
    return text


_Moment = Annotated[
    str,
    single_line(100),
    AfterValidator(_check_moment),
    WithJsonSchema({"type": "string", "examples": ["2027-03-31", "2027-03-31T17:00+01:00", "today", "7d"]}),
]


class DateRange(Spec):
    """For rows that have `created_at` and `ended_at`."""

    since: _Moment | None = Field(
        None, description="From this time on: a date, a time, `today`, `yesterday`, or a length of time ago."
    )
    until: _Moment | None = Field(None, description="Before this time, which is written as `since` is.")
    dated_by: Annotated[Literal["submitted", "ended"], any_case] = Field(
        "submitted", description="The time that `since` and `until` go by. `ended` leaves out unfinished work."
    )
    time_zone: ZoneName = Field("UTC", description="The zone of `since` and `until`, unless they name their own.")

    def condition(self) -> Q:
        since, until = self._bounds()
        column = "ended_at" if self.dated_by == "ended" else "created_at"
        condition = Q(ended_at__isnull=False) if self.dated_by == "ended" else Q()
        if since:
            condition &= Q((f"{column}__gte", since))
        if until:
            # What had ended by then had also been submitted, which tells a scan in that order where to start.
            condition &= Q((f"{column}__lt", until)) & Q(created_at__lt=until)
        return condition

    def _bounds(self) -> tuple[datetime | None, datetime | None]:
        now = timezone.now()
        zone = ZoneInfo(self.time_zone)
        since = parse_moment(self.since, now, zone) if self.since else None
        until = parse_moment(self.until, now, zone) if self.until else None
        if since and until and until <= since:
            raise Invalid.at("until", "The range must end after it starts. For one day, end it at the next day.")
        return since, until


def is_dated(parameters: Mapping[str, Any]) -> bool:
    """Such a list is read along the index of dates. In the order of ids, all later rows would be passed over first."""
    return bool(parameters.get("since") or parameters.get("until"))


def newest_first(rows: QuerySet[Any], parameters: Mapping[str, Any]) -> QuerySet[Any]:
    return rows.order_by("-created_at", "-pk") if is_dated(parameters) else rows.order_by("-pk")
