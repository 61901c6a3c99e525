"""Sums attempts by department, project, person or pool, and over the steps of the period."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, F, Max, Q, QuerySet, Sum, When
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Account, Installation, Scope
from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import Passed, TimeSpan, charged_to
from workloads.accounting.reports.figures import Figures, aggregates
from workloads.accounting.reports.periods import Period, ReportSpec, period_of
from workloads.accounting.reports.readers import Reader
from workloads.models import Attempt, Correction

SERIES = 7  # the largest rows are followed over time, and the rest together
MAX_CORRECTIONS = 20
_COLUMNS = {"department": "path", "project": "project", "person": "requester", "pool": "pool"}


class Row(NamedTuple):
    name: str
    figures: Figures
    keys: list[Any]  # what it sums, in the report's column
    own_projects: bool = False  # a department's row that leaves out the departments inside it
    is_part: bool = False  # a department's row that sums less than a report on that department would


@dataclass(frozen=True)
class Series:
    name: str | None  # None: all the others
    gpu_hours: list[float]  # for each step


@dataclass(frozen=True)
class Report:
    by: str
    period: Period
    currency: str  # of its costs
    prices: dict[str, float]  # today's, by pool
    todays_currency: str
    rows: list[Row]  # the largest first
    total: Figures
    series: list[Series]
    corrections: list[Correction]  # the latest that have changed what the reader sees of the period


def build_report(principal: Principal, asked: ReportSpec, *, over_time: bool = True) -> Report:
    period = period_of(asked)
    reader = Reader(principal)
    stretch = TimeSpan(period.edges[0], min(period.edges[-1], timezone.now()))
    department = reader.department(asked.department) if asked.department else None
    in_any_department = _narrowed(reader.attempts(stretch.attempts()), reader, asked)
    attempts = in_any_department.filter(charged_to(department.pk)) if department else in_any_department
    if asked.department_row:
        paths = _paths_in_row(attempts, reader, department, asked.department_row)
        attempts = attempts.filter(path__in=paths)
    column = _COLUMNS[asked.by]
    todays_currency = Installation.objects.get().currency
    currency, found = _sum_by(column, attempts, stretch, todays_currency)
    if asked.by == "department":
        all_paths = _paths_of(in_any_department) if attempts is not in_any_department else list(found)
        rows = _department_rows(found, reader, department, all_paths)
    else:
        rows = [Row(name, found[key], [key]) for key, name in _names(asked.by, found.keys()).items()]
    rows.sort(key=lambda row: (-row.figures.gpu_hours, -row.figures.cpu_hours, row.name))
    total = Figures.sum_of(list(found.values()))
    priced = Pool.objects.visible_to(principal).in_use().order_by("pk")
    return Report(
        by=asked.by,
        period=period,
        currency=currency,
        prices={pool.name: pool.price for pool in priced if pool.price is not None},
        todays_currency=todays_currency,
        rows=rows,
        total=total,
        series=_series(attempts, stretch, period.edges, column, rows) if over_time and total.gpu_hours else [],
        corrections=_corrections_in(stretch, reader),
    )


def _narrowed(rows: QuerySet[Attempt], reader: Reader, asked: ReportSpec) -> QuerySet[Attempt]:
    if asked.project:
        rows = rows.filter(project=reader.project(asked.project))
    if asked.pool:
        rows = rows.filter(pool=reader.pool(asked.pool))
    if asked.person:  # an unknown one has used nothing, so that nobody learns who has an account
        rows = rows.filter(requester__in=list(Account.objects.called(asked.person).values_list("pk", flat=True)))
    return rows


def _sum_by(
    column: str, attempts: QuerySet[Attempt], stretch: TimeSpan, todays_currency: str
) -> tuple[str, dict[Any, Figures]]:
    """Costs are in the currency of the latest priced attempt. Those in any other are kept apart."""
    last_priced = Max("admitted_at", filter=Q(price__isnull=False))
    groups = list(attempts.values_list(column, "currency").annotate(last_priced=last_priced, **aggregates(stretch)))
    priced = [(admitted_at, own or todays_currency) for _, own, admitted_at, *_ in groups if admitted_at]
    currency = max(priced)[1] if priced else todays_currency
    parts = defaultdict(list)
    for key, own_currency, _, *values in groups:
        figures = Figures(*values)
        own_currency = own_currency or todays_currency
        if own_currency != currency and figures.cost:
            figures = figures._replace(cost=0.0, other_costs={own_currency: figures.cost})
        parts[key].append(figures)
    return currency, {key: Figures.sum_of(figures) for key, figures in parts.items()}


def _names(by: str, keys: Collection[int]) -> dict[int, str]:
    rows: Any = {"project": Scope.objects, "person": Account.objects, "pool": Pool.objects}[by]
    names = rows.filter(pk__in=keys) if len(keys) <= 100 else rows.all()
    return {key: name for key, name in names.values_list("pk", "name") if key in keys}


def _paths_of(attempts: QuerySet[Attempt]) -> list[str]:
    return list(attempts.values_list("path", flat=True).distinct())


def _paths_in_row(attempts: QuerySet[Attempt], reader: Reader, department: Scope | None, name: str) -> list[str]:
    row_id = reader.department(name, "department_row").pk
    return [path for path in _paths_of(attempts) if path and reader.row_of(path, department)[0] == row_id]


def _department_rows(
    found: Mapping[str, Figures], reader: Reader, department: Scope | None, all_paths: Collection[str]
) -> list[Row]:
    paths_by_row = defaultdict[int, list[str]](list)
    whole_rows = set()
    for path in found:
        row_id, own_projects = reader.row_of(path, department) if path else (0, False)
        paths_by_row[row_id].append(path)
        if not own_projects:
            whole_rows.add(row_id)
    path_counts = Counter(scope_id for path in all_paths for scope_id in lineage_of(path))
    names = dict(Scope.objects.departments().values_list("pk", "name"))
    rows = []
    for row_id, paths in paths_by_row.items():
        figures = Figures.sum_of([found[path] for path in paths])
        is_part = path_counts[row_id] > len(paths)
        own_projects = is_part and row_id not in whole_rows
        rows.append(Row(names.get(row_id, "(not yet known)"), figures, paths, own_projects, is_part))
    return rows


def _corrections_in(stretch: TimeSpan, reader: Reader) -> list[Correction]:
    overlapping = Correction.objects.filter(until__gt=stretch.since, since__lt=stretch.until).order_by("-pk")
    return [
        correction
        for correction in overlapping[:MAX_CORRECTIONS]
        if any(reader.may_read(change["path"]) for change in correction.changes)
    ]


def _series(
    attempts: QuerySet[Attempt], stretch: TimeSpan, edges: Sequence[datetime], column: str, rows: list[Row]
) -> list[Series]:
    """Attempts that begin in one step and end in another are summed together, and then spread over the steps."""
    followed = rows if len(rows) <= SERIES + 1 else rows[:SERIES]
    inner = [edge for edge in edges[1:-1] if edge < stretch.until]
    groups = attempts.filter(charges_gpus=True).values_list(
        Case(*(When(**{f"{column}__in": row.keys}, then=n) for n, row in enumerate(followed)), default=len(followed)),
        Passed("admitted_at", inner),
        Passed("ended_at", inner),
    )
    sums = {"charges": Sum("charge"), "starts": Sum(stretch.start * F("charge")), "seconds": Sum(stretch.charged)}
    offsets = [(edge - edges[0]).total_seconds() for edge in edges]
    hours = defaultdict[int, list[float]](lambda: [0.0] * (len(edges) - 1))
    for series, first, last, charges, starts, left in groups.annotate(**sums):
        last = len(inner) if last is None else last
        for step in range(first, last):
            part = charges * offsets[step + 1] - (starts if step == first else charges * offsets[step])
            hours[series][step] += part / 3600
            left -= part
        hours[series][last] += max(left, 0) / 3600
    return [Series(followed[n].name if n < len(followed) else None, hours[n]) for n in sorted(hours)]


report_for = build_report  # MOVED
