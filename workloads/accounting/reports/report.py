"""Sums attempts by department, project, person or pool, and over the steps of the period."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, Max, Q, QuerySet, Sum, When
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Account, Installation, Scope
from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import BucketIndex, TimeSpan, charged_to
from workloads.accounting.reports.figures import Figures, aggregates
from workloads.accounting.reports.periods import Period, ReportSpec, report_period
from workloads.accounting.reports.readers import UsageReader
from workloads.models import Attempt, Correction
from workloads.models.attempts import USED_GPUS

MAX_SERIES = 7  # the largest rows get a series each, and the rest share one
MAX_CORRECTIONS = 20
_MAX_IDS_IN_QUERY = 100
_COLUMNS = {"department": "path", "project": "project", "person": "requester", "pool": "pool"}


class ReportRow(NamedTuple):
    name: str
    figures: Figures
    keys: Sequence[int | str]  # the ids or paths that the row sums
    own_projects: bool = False  # a department's row that leaves out the departments inside it
    is_part: bool = False  # a department's row that sums less than a report on that department would


@dataclass(frozen=True)
class ChartSeries:
    name: str | None  # None for the series that sums all the other rows
    gpu_hours: list[float]  # for each step


@dataclass(frozen=True)
class Report:
    by: str
    period: Period
    currency: str  # of the costs in the report
    prices: dict[str, float]  # today's, by pool
    todays_currency: str
    rows: list[ReportRow]  # the largest first
    total: Figures
    series: list[ChartSeries]
    corrections: list[Correction]  # the latest that have changed what the reader sees of the period


def build_report(principal: Principal, spec: ReportSpec, *, over_time: bool = True) -> Report:
    period = report_period(spec)
    reader = UsageReader(principal)
    span = TimeSpan(period.edges[0], min(period.edges[-1], timezone.now()))
    department = reader.department(spec.department) if spec.department else None
    in_any_department = _apply_filters(reader.filter_readable(span.attempts()), reader, spec)
    attempts = in_any_department.filter(charged_to(department.pk)) if department else in_any_department
    if spec.department_row:
        paths = _paths_in_row(attempts, reader, department, spec.department_row)
        attempts = attempts.filter(path__in=paths)
    column = _COLUMNS[spec.by]
    todays_currency = Installation.objects.get().currency
    currency, figures_by_key = _sum_by(column, attempts, span, todays_currency)
    if spec.by == "department":
        all_paths = _paths_of(in_any_department) if attempts is not in_any_department else list(figures_by_key)
        rows = _department_rows(figures_by_key, reader, department, all_paths)
    else:
        rows = [
            ReportRow(name, figures_by_key[key], [key])
            for key, name in _names_by_id(spec.by, figures_by_key.keys()).items()
        ]
    rows.sort(key=lambda row: (-row.figures.gpu_hours, -row.figures.cpu_hours, row.name))
    total = Figures.sum_of(list(figures_by_key.values()))
    pools = Pool.objects.visible_to(principal).in_use().order_by("pk")
    return Report(
        by=spec.by,
        period=period,
        currency=currency,
        prices={pool.name: pool.price for pool in pools if pool.price is not None},
        todays_currency=todays_currency,
        rows=rows,
        total=total,
        series=_series(attempts, span, period.edges, column, rows) if over_time and total.gpu_hours else [],
        corrections=_corrections_in(span, reader),
    )


def _apply_filters(rows: QuerySet[Attempt], reader: UsageReader, spec: ReportSpec) -> QuerySet[Attempt]:
    if spec.project:
        rows = rows.filter(project=reader.project(spec.project))
    if spec.pool:
        rows = rows.filter(pool=reader.pool(spec.pool))
    if spec.person:  # an unknown name matches nothing, so that nobody learns who has an account
        rows = rows.filter(requester__in=list(Account.objects.called(spec.person).values_list("pk", flat=True)))
    return rows


def _sum_by(
    column: str, attempts: QuerySet[Attempt], span: TimeSpan, todays_currency: str
) -> tuple[str, dict[Any, Figures]]:
    """Costs are in the currency of the latest priced attempt. Those in any other are kept apart."""
    last_priced = Max("admitted_at", filter=Q(price__isnull=False))
    groups = list(attempts.values_list(column, "currency").annotate(last_priced=last_priced, **aggregates(span)))
    priced = [(admitted_at, stored or todays_currency) for _, stored, admitted_at, *_ in groups if admitted_at]
    currency = max(priced)[1] if priced else todays_currency
    parts = defaultdict(list)
    for key, own_currency, _, *values in groups:
        figures = Figures(*values)
        own_currency = own_currency or todays_currency
        if own_currency != currency and figures.cost:
            figures = figures._replace(cost=0.0, other_costs={own_currency: figures.cost})
        parts[key].append(figures)
    return currency, {key: Figures.sum_of(figures) for key, figures in parts.items()}


def _names_by_id(by: str, keys: Collection[int]) -> dict[int, str]:
    rows: Any = {"project": Scope.objects, "person": Account.objects, "pool": Pool.objects}[by]
    names = rows.filter(pk__in=keys) if len(keys) <= _MAX_IDS_IN_QUERY else rows.all()
    return {key: name for key, name in names.values_list("pk", "name") if key in keys}


def _paths_of(attempts: QuerySet[Attempt]) -> list[str]:
    return list(attempts.values_list("path", flat=True).distinct())


def _paths_in_row(attempts: QuerySet[Attempt], reader: UsageReader, department: Scope | None, name: str) -> list[str]:
    row_id = reader.department(name, "department_row").pk
    return [path for path in _paths_of(attempts) if path and reader.row_of(path, department).department_id == row_id]


def _department_rows(
    figures_by_key: Mapping[str, Figures], reader: UsageReader, department: Scope | None, all_paths: Collection[str]
) -> list[ReportRow]:
    paths_by_row = defaultdict[int, list[str]](list)
    whole_rows = set()
    for path in figures_by_key:
        row_id, own_projects = reader.row_of(path, department) if path else (0, False)
        paths_by_row[row_id].append(path)
        if not own_projects:
            whole_rows.add(row_id)
    path_counts = Counter(scope_id for path in all_paths for scope_id in lineage_of(path))
    names = dict(Scope.objects.departments().values_list("pk", "name"))
    rows = []
    for row_id, paths in paths_by_row.items():
        figures = Figures.sum_of([figures_by_key[path] for path in paths])
        is_part = path_counts[row_id] > len(paths)
        own_projects = is_part and row_id not in whole_rows
        rows.append(ReportRow(names.get(row_id, "(not yet known)"), figures, paths, own_projects, is_part))
    return rows


def _corrections_in(span: TimeSpan, reader: UsageReader) -> list[Correction]:
    overlapping = Correction.objects.filter(until__gt=span.since, since__lt=span.until).order_by("-pk")
    return [
        correction
        for correction in overlapping[:MAX_CORRECTIONS]
        if any(reader.may_read(change["path"]) for change in correction.changes)
    ]


def _series(
    attempts: QuerySet[Attempt], span: TimeSpan, edges: Sequence[datetime], column: str, rows: list[ReportRow]
) -> list[ChartSeries]:
    """The database groups attempts by their first and last step. Each group's sum is then spread over its steps."""
    charted = rows if len(rows) <= MAX_SERIES + 1 else rows[:MAX_SERIES]
    boundaries = [edge for edge in edges[1:-1] if edge < span.until]
    cases = [When(**{f"{column}__in": row.keys}, then=index) for index, row in enumerate(charted)]
    groups = attempts.filter(charges_gpus=True).values_list(
        Case(*cases, default=len(charted)),
        BucketIndex("admitted_at", boundaries),
        BucketIndex("ended_at", boundaries),
    )
    sums = groups.annotate(
        charges=Sum(USED_GPUS), weighted_starts=Sum(span.start_offset * USED_GPUS), seconds=Sum(span.charged)
    )
    offsets = [(edge - edges[0]).total_seconds() for edge in edges]
    hours = defaultdict[int, list[float]](lambda: [0.0] * (len(edges) - 1))
    for index, first_step, last_step, charges, weighted_starts, seconds_left in sums:
        if last_step is None:  # the attempts have not ended
            last_step = len(boundaries)
        for step in range(first_step, last_step):
            start = weighted_starts if step == first_step else charges * offsets[step]
            seconds = charges * offsets[step + 1] - start
            hours[index][step] += seconds / 3600
            seconds_left -= seconds
        hours[index][last_step] += max(seconds_left, 0) / 3600
    names = [*(row.name for row in charted), None]
    return [ChartSeries(names[index], hours[index]) for index in sorted(hours)]
