"""The period of a report, and its steps, by the calendar of a time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from django.utils import timezone
from pydantic import BeforeValidator, Field

from tenants.entries import ScopedEntry
from tenants.time_zones import ZoneName
from turnwell.errors import Invalid
from turnwell.schema import any_case, as_moment, line, matching

MAX_STEPS = 400
USUAL_DAYS = 30


LocalMoment = Annotated[datetime, BeforeValidator(as_moment)]


class ReportEntry(ScopedEntry):
    null_is_absent = True

    by: Annotated[Literal["department", "project", "person", "pool"], any_case] = "project"
    since: LocalMoment | None = None
    until: LocalMoment | None = None
    month: Annotated[str, matching("2[0-9]{3}-(0[1-9]|1[0-2])", "a month, such as 2027-03")] | None = None
    time_zone: ZoneName = "UTC"
    step: Annotated[Literal["day", "week", "month"], any_case] | None = None
    pool: Annotated[str, line(63)] = ""
    person: Annotated[str, line(254)] = ""
    department_row: Annotated[str, line(63)] = Field(
        "", description="Only what the row of this name sums, in the same report by department."
    )


@dataclass(frozen=True)
class Period:
    zone: ZoneInfo
    step: str
    edges: list[datetime]  # in UTC: its start, where each later step begins, and its end

    @property
    def since(self) -> datetime:
        return self.edges[0].astimezone(self.zone)

    @property
    def until(self) -> datetime:
        return self.edges[-1].astimezone(self.zone)


def period_of(asked: ReportEntry) -> Period:
    zone = ZoneInfo(asked.time_zone)

    def placed(moment: date) -> datetime:
        """In UTC, since Python subtracts and compares the times of one zone by the wall clock."""
        moment = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)

    if asked.month:
        if asked.since or asked.until:
            raise Invalid.at("month", "Give a month, or `since` and `until`, but not both.")
        first = date.fromisoformat(f"{asked.month}-01")
        since, until = placed(first), placed(following(first, "month"))
    else:
        until = placed(asked.until or following(timezone.now().astimezone(zone).date(), "day"))
        since = placed(asked.since or until.astimezone(zone).date() - timedelta(days=USUAL_DAYS))
    if since >= until:
        raise Invalid.at("since", "The period must begin before it ends. Its end is not part of it.")
    days = (until - since).days
    step = asked.step or ("day" if days <= 62 else "week" if days <= 184 else "month")
    edges, day = [since], since.astimezone(zone).date()
    while (edge := placed(day := following(day, step))) < until:
        edges += [edge] if edge > edges[-1] else []  # a zone can skip a whole day
        if len(edges) > MAX_STEPS:
            raise Invalid.at("since", f"A report has at most {MAX_STEPS} {step}s. Choose a shorter period.")
    return Period(zone, step, [*edges, until])


def following(day: date, step: str) -> date:
    """The first day of the next step. A week starts on Monday."""
    if step == "month":
        return (day.replace(day=1) + timedelta(days=32)).replace(day=1)
    return day + timedelta(days=7 - day.weekday() if step == "week" else 1)
