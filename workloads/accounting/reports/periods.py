"""The period of a report, and its steps, by the calendar of a time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from django.utils import timezone
from pydantic import BeforeValidator, Field

from core.time_zones import ZoneName
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import Invalid
from turnwell.schema import Name, any_case, matches_pattern, parse_timestamp, single_line

MAX_STEPS = 400
USUAL_DAYS = 30


LocalMoment = Annotated[datetime, BeforeValidator(parse_timestamp)]


class ReportSpec(ScopedSpec):
    null_is_absent = True

    project: Name | None = Field(default=None, description="Only those of this project.")
    department: Name | None = Field(default=None, description="Only those of this department, and of all inside it.")
    by: Annotated[Literal["department", "project", "person", "pool"], any_case] = Field(
        default="project", description="What a row is."
    )
    since: LocalMoment | None = Field(
        default=None, description="The period's start. By default, 30 days before its end."
    )
    until: LocalMoment | None = Field(
        default=None, description="Its end, which is not part of it. By default, the end of today."
    )
    month: Annotated[str, matches_pattern("2[0-9]{3}-(0[1-9]|1[0-2])", "a month, such as 2027-03")] | None = Field(
        default=None, description="Such as 2027-03, in place of since and until."
    )
    time_zone: ZoneName = Field(default="UTC", description="Of the dates and the steps, such as Europe/Paris.")
    step: Annotated[Literal["day", "week", "month"], any_case] | None = Field(
        default=None, description="By default it follows the period's length."
    )
    pool: Annotated[str, single_line(63)] = Field(default="", description="Only those in this pool.")
    person: Annotated[str, single_line(254)] = Field(default="", description="Only the work of this account.")
    department_row: Annotated[str, single_line(63)] = Field(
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


def period_of(asked: ReportSpec) -> Period:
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
