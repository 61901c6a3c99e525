"""Builds a department's statement for a month, and the list of all departments' totals."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import Q
from django.utils import timezone
from pydantic import AfterValidator, Field

from core.time_zones import ZoneName
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Installation, Scope
from turnwell.errors import Invalid, NotFound
from turnwell.labels import normalize_key
from turnwell.schema import Spec, single_line
from workloads.accounting.ledger import TimeSpan, charged_to
from workloads.accounting.reports.corrections import summarise_by_month
from workloads.accounting.reports.periods import Month, Period, ReportSpec, next_step_start, report_period
from workloads.accounting.reports.readers import UsageReader
from workloads.accounting.reports.rows import department_cells, named_cells
from workloads.accounting.reports.sums import UsageGroup, sum_usage
from workloads.accounting.statements.access import departments_with_statements, readable_scopes
from workloads.accounting.statements.lines import Amounts, Line, LineKey, breakdown_lines, total_lines
from workloads.models import Correction, LabelSet

# Unless a statement is asked for with one label, it has so many labels, each with so many values: the most used.
MAX_LABELS = 10
MAX_VALUES = 200
OTHER_VALUES = "(all other values)"


class MonthSpec(Spec):
    null_is_absent = True

    month: Month | None = Field(default=None, description="Such as 2027-03. By default, the last that has closed.")
    time_zone: ZoneName = Field(default="UTC", description="In which the month begins and ends.")


class StatementSpec(MonthSpec):
    label: Annotated[str, single_line(400), AfterValidator(normalize_key)] = Field(
        default="",
        description=f"A label's key, to list all its values. By default, {MAX_VALUES} values of {MAX_LABELS} labels.",
    )


@dataclass(frozen=True)
class StatementMonth:
    name: str  # such as 2027-03
    period: Period
    read_at: datetime

    @classmethod
    def of(cls, spec: MonthSpec) -> "StatementMonth":
        now = timezone.now()
        name = spec.month or month_before(month_at(now, spec.time_zone))
        return cls(name, report_period(ReportSpec(month=name, time_zone=spec.time_zone, step="month")), now)

    @property
    def is_open(self) -> bool:
        return self.read_at < self.period.edges[-1]

    @property
    def span(self) -> TimeSpan:
        return TimeSpan(self.period.edges[0], min(self.period.edges[-1], self.read_at))

    @property
    def title(self) -> str:
        return f"{self.period.since:%B %Y}"


class Breakdown(NamedTuple):
    by: str  # department, project, pool or label:KEY
    lines: list[Line]


class CorrectionNote(NamedTuple):
    id: int
    created_at: datetime
    detail: str
    reason: str
    effect: str  # on this department's totals


class DepartmentTotals(NamedTuple):
    department: Scope
    totals: list[Line]


@dataclass(frozen=True)
class Statement:
    department: Scope
    month: StatementMonth
    is_partial: bool  # some work is left out, since it ran while the department was not under the reader's
    totals: list[Line]
    breakdowns: list[Breakdown]  # each adds up to the totals
    corrections: list[CorrectionNote]  # the totals include them


class _Part(NamedTuple):
    path: str
    project_id: int
    pool_id: int
    label_set_id: int | None
    price: float | None
    currency: str | None
    amounts: Amounts


def month_at(moment: datetime, time_zone: str) -> str:
    return f"{moment.astimezone(ZoneInfo(time_zone)):%Y-%m}"


def month_before(month: str) -> str:
    return f"{date.fromisoformat(f'{month}-01') - timedelta(days=1):%Y-%m}"


def month_after(month: str) -> str:
    return f"{next_step_start(date.fromisoformat(f'{month}-01'), 'month'):%Y-%m}"


def build_statement(principal: Principal, department_name: str, spec: StatementSpec) -> Statement:
    """The totals and all breakdowns come from the same rows, so they agree even while work is running."""
    reader = UsageReader(principal)
    try:
        department = reader.department(department_name)
    except Invalid as unknown:
        raise NotFound(unknown.without_paths) from None
    if reader.sees_everything or not reader.department_ids:
        principal.require(Permission.VIEW, department)
    month = StatementMonth.of(spec)
    groups = sum_usage(month.span, ["path", "project", "pool", "label_set", "price"], charged_to(department.pk))
    all_paths = {group.key[0] for group in groups}
    paths = {path for path in all_paths if department.pk in readable_scopes(reader, path)}
    if not paths:  # Whoever had the department under their own keeps its past.
        principal.require(Permission.VIEW, department)
    todays_currency = Installation.objects.get().currency
    parts = [
        _Part(*group.key, *_charge_of(group, todays_currency))  # type: ignore[call-arg]
        for group in groups
        if group.key[0] in paths and _has_hours(group)
    ]
    totals = total_lines((part.currency, part.amounts) for part in parts)
    keys_by_dimension = _line_keys(principal, reader, department, parts) | _label_line_keys(parts, spec.label)
    amounts = [part.amounts for part in parts]
    return Statement(
        department=department,
        month=month,
        is_partial=paths != all_paths,
        totals=totals,
        breakdowns=[
            Breakdown(by, breakdown_lines(zip(keys, amounts, strict=True), totals))
            for by, keys in keys_by_dimension.items()
        ],
        corrections=_correction_notes(month.span, reader, department),
    )


def list_totals(principal: Principal, month: StatementMonth) -> list[DepartmentTotals]:
    """The departments whose statements the principal may read, each followed by those inside it."""
    reader = UsageReader(principal)
    departments = {department.pk: department for department in departments_with_statements(principal)}
    todays_currency = Installation.objects.get().currency
    parts = defaultdict(list)
    for group in sum_usage(month.span, ["path", "price"], reader.readable if departments else Q(pk__in=[])):
        if _has_hours(group):
            for scope_id in readable_scopes(reader, group.key[0]):
                parts[scope_id].append(_charge_of(group, todays_currency))

    def place_in_tree(department: Scope) -> list[str]:
        return [departments[scope_id].name.lower() for scope_id in department.lineage if scope_id in departments]

    return [
        DepartmentTotals(department, total_lines(parts[department.pk]))
        for department in sorted(departments.values(), key=place_in_tree)
        if parts[department.pk] or not department.archived
    ]


def _has_hours(group: UsageGroup) -> bool:
    return group.figures.gpu_hours + group.figures.cpu_hours > 0


def _charge_of(group: UsageGroup, todays_currency: str) -> tuple[str | None, Amounts]:
    """For a group whose attempts have the same price."""
    figures = group.figures
    currency = (group.currency or todays_currency) if group.last_priced_at else None
    return currency, Amounts(figures.gpu_hours, figures.cpu_hours, figures.cost)


def _line_keys(
    principal: Principal, reader: UsageReader, department: Scope, parts: Sequence[_Part]
) -> dict[str, list[LineKey]]:
    """For each breakdown, the line to which each part belongs."""
    paths = {part.path for part in parts}
    inner = department_cells(paths, reader, department, paths)
    projects = named_cells(principal, "project", {part.project_id for part in parts})
    pools = named_cells(principal, "pool", {part.pool_id for part in parts})
    keys = {}
    if any(cell.name != department.name for cell in inner.values()):
        keys["department"] = [LineKey(inner[part.path].name, part.currency) for part in parts]
    keys["project"] = [LineKey(projects[part.project_id].name, part.currency) for part in parts]
    keys["pool"] = [LineKey(pools[part.pool_id].name, part.currency, part.price) for part in parts]
    return keys


def _label_line_keys(parts: Sequence[_Part], chosen_key: str) -> dict[str, list[LineKey]]:
    label_sets = LabelSet.objects.in_bulk({part.label_set_id for part in parts if part.label_set_id})
    labels: list[dict[str, str]] = [label_sets[part.label_set_id].values if part.label_set_id else {} for part in parts]
    hours = defaultdict[str, dict[str, float]](lambda: defaultdict(float))  # by key and value
    for part, own_labels in zip(parts, labels, strict=True):
        for key, value in own_labels.items():
            hours[key][value] += part.amounts.gpu_hours + part.amounts.cpu_hours
    hours_by_key = {key: sum(by_value.values()) for key, by_value in hours.items()}
    line_keys = {}
    for key in [chosen_key] if chosen_key else sorted(_most_used(hours_by_key, MAX_LABELS)):
        listed = hours[key].keys() if chosen_key else _most_used(hours[key], MAX_VALUES)
        values = (own_labels.get(key) for own_labels in labels)
        line_keys[f"label:{key}"] = [
            LineKey(value if value is None or value in listed else OTHER_VALUES, part.currency)
            for part, value in zip(parts, values, strict=True)
        ]
    return line_keys


def _most_used(hours: Mapping[str, float], count: int) -> Collection[str]:
    return set(sorted(hours, key=lambda name: (-round(hours[name], 6), name))[:count])


def _correction_notes(span: TimeSpan, reader: UsageReader, department: Scope) -> list[CorrectionNote]:
    """A correction knows its effects by the months of UTC, of which a month in another zone touches two."""
    first_month = month_at(span.since, "UTC")
    last_month = month_at(span.until - timedelta(microseconds=1), "UTC")
    notes = []
    for correction in Correction.objects.filter(until__gt=span.since, since__lt=span.until).order_by("pk").iterator():
        totals = [
            total
            for total in correction.totals
            if first_month <= total.month <= last_month and department.pk in readable_scopes(reader, total.path)
        ]
        if totals:
            effect = " ".join(f"In {month} (UTC): {line}." for month, line in summarise_by_month(totals).items())
            notes.append(
                CorrectionNote(correction.pk, correction.created_at, correction.detail, correction.reason, effect)
            )
    return notes
