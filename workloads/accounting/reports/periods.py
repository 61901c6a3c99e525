"""The query of a report, and its period divided into steps by the calendar of a time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from django.utils import timezone
from pydantic import BeforeValidator, Field

from core.time_zones import ZoneName
from tenants.specs.accounts import ScopedSpec
from turnwell.errors import Invalid
from turnwell.schema import Name, any_case, matches_pattern, parse_timestamp, single_line, whole_number
from workloads.accounting.reports.dimensions import Dimensions, LabelFilter

MAX_STEPS = 400
DEFAULT_DAYS = 30
MAX_PAGE_SIZE = 10_000


LocalMoment = Annotated[datetime, BeforeValidator(parse_timestamp)]
Month = Annotated[str, matches_pattern("2[0-9]{3}-(0[1-9]|1[0-2])", "a month, such as 2027-03")]
_Cursor = Annotated[str, matches_pattern(r"[0-9]{1,9}-[0-9]{1,10}\.[0-9]{6}", "a cursor. Take it from `next`")]


class PeriodSpec(ScopedSpec):
    """The period and the filters that reports of usage, waste and demand share."""

    null_is_absent = True

    project: Name | None = Field(default=None, description="Only those of this project.")
    department: Name | None = Field(default=None, description="Only those of this department, and of all inside it.")
    since: LocalMoment | None = Field(
        default=None, description="The period's start. By default, 30 days before its end."
    )
    until: LocalMoment | None = Field(
        default=None, description="Its end, which is not part of it. By default, the end of today."
    )
    month: Month | None = Field(default=None, description="Such as 2027-03, in place of since and until.")
    time_zone: ZoneName = Field(default="UTC", description="Of the dates and the steps, such as Europe/Paris.")
    step: Annotated[Literal["day", "week", "month"], any_case] | None = Field(
        default=None, description="By default it follows the period's length."
    )
    pool: Annotated[str, single_line(63)] = Field(default="", description="Only those in this pool.")
    person: Annotated[str, single_line(254)] = Field(default="", description="Only the work of this account.")


class ReportSpec(PeriodSpec):
    by: Dimensions = Field(
        default="project",
        description="What a row is: department, project, person, pool, workload or label:KEY, or several with commas.",
    )
    department_row: Annotated[str, single_line(63)] = Field(
        "", description="Only what the row of this name sums, in the same report by department."
    )
    label: LabelFilter = Field(
        "", description="Only work with these labels: KEY=VALUE, KEY for any value, or KEY= for none, with commas."
    )
    limit: Annotated[int, whole_number(1, MAX_PAGE_SIZE)] | None = Field(
        default=None, description="The rows in a page, or its workloads in a report by workload. An export has all."
    )
    cursor: _Cursor | None = Field(default=None, description="Where a page starts, as `next` has it.")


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


def report_period(spec: PeriodSpec) -> Period:
    zone = ZoneInfo(spec.time_zone)
    since, until = _bounds_of(spec, zone)
    if since >= until:
        raise Invalid.at("since", "The period must begin before it ends. Its end is not part of it.")
    step = spec.step or _default_step((until - since).days)
    edges = [since]
    day = next_step_start(since.astimezone(zone).date(), step)
    while (edge := _to_utc(day, zone)) < until:
        if edge > edges[-1]:  # a time zone can skip a whole day
            edges.append(edge)
        if len(edges) > MAX_STEPS:
            raise Invalid.at("since", f"A report has at most {MAX_STEPS} {step}s. Choose a shorter period.")
        day = next_step_start(day, step)
    return Period(zone, step, [*edges, until])


def next_step_start(day: date, step: str) -> date:
    """The first day of the next step. A week starts on Monday."""
    if step == "month":
        return (day.replace(day=1) + timedelta(days=32)).replace(day=1)
    if step == "week":
        return day + timedelta(days=7 - day.weekday())
    return day + timedelta(days=1)


def _bounds_of(spec: PeriodSpec, zone: ZoneInfo) -> tuple[datetime, datetime]:
    if spec.month:
        if spec.since or spec.until:
            raise Invalid.at("month", "Give a month, or `since` and `until`, but not both.")
        first_day = date.fromisoformat(f"{spec.month}-01")
        return _to_utc(first_day, zone), _to_utc(next_step_start(first_day, "month"), zone)
    tomorrow = next_step_start(timezone.now().astimezone(zone).date(), "day")
    until = _to_utc(spec.until or tomorrow, zone)
    since = spec.since or until.astimezone(zone).date() - timedelta(days=DEFAULT_DAYS)
    return _to_utc(since, zone), until


def _default_step(days: int) -> str:
    if days <= 62:
        return "day"
    return "week" if days <= 184 else "month"


def _to_utc(moment: date, zone: ZoneInfo) -> datetime:
    """Edges are kept in UTC, because Python subtracts and compares two times of one zone by the wall clock."""
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time())
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
