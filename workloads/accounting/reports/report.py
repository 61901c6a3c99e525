"""Sums attempts by one or more dimensions, and over the steps of the period."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from django.db.models import Case, Q, QuerySet, Sum, When
from django.utils import timezone

from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.models import Account, Installation
from turnwell.label_selectors import split_selectors
from workloads.accounting.ledger import BucketIndex, TimeSpan, charged_to
from workloads.accounting.reports.dimensions import COLUMNS
from workloads.accounting.reports.figures import Figures, aggregates
from workloads.accounting.reports.periods import MAX_PAGE_SIZE, Period, ReportSpec, report_period
from workloads.accounting.reports.readers import UsageReader
from workloads.accounting.reports.rows import (
    Cell,
    ReportRow,
    currency_of,
    department_cells,
    figures_in,
    merge_rows,
    named_cells,
)
from workloads.accounting.reports.sums import UsageGroup, attempts_in, sum_usage, with_columns
from workloads.models import Attempt, Correction, LabelPair
from workloads.models.attempts import USED_GPUS
from workloads.models.labels import labelled

MAX_SERIES = 7  # the largest rows get a series each, and the rest share one
MAX_CORRECTIONS = 20
MAX_LABEL_KEYS = 50
_WORKLOADS_PER_BATCH = 2000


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
    next_cursor: str | None  # if `rows` is a page, and more follow
    total: Figures  # of all pages
    series: list[ChartSeries]
    corrections: list[Correction]  # the latest that have changed what the reader sees of the period

    @property
    def dimensions(self) -> list[str]:
        return self.by.split(",")


class ReportQuery:
    """A report's attempts, as far as its reader may see them. Making one checks the spec, and sums nothing yet."""

    def __init__(self, principal: Principal, spec: ReportSpec) -> None:
        self.principal = principal
        self.spec = spec
        self.period = report_period(spec)
        self.reader = UsageReader(principal)
        self.dimensions = spec.by.split(",")
        self.is_by_workload = "workload" in self.dimensions
        self.todays_currency = Installation.objects.get().currency
        self._columns = [COLUMNS.get(dimension, dimension) for dimension in self.dimensions]
        # A cursor has the moment of the first page. Running work would otherwise move from one page to another.
        offset, _, timestamp = (spec.cursor or "").partition("-")
        self._offset = int(offset or 0)
        self._now = timezone.now()
        if timestamp:
            self._now = min(self._now, datetime.fromtimestamp(float(timestamp), UTC))
        self.span = TimeSpan(self.period.edges[0], min(self.period.edges[-1], self._now))
        self._department = self.reader.department(spec.department) if spec.department else None
        self._in_any_department = self.reader.readable & self._filters()
        self._condition = self._in_any_department
        if self._department:
            self._condition &= charged_to(self._department.pk)
        if spec.department_row:
            self._condition &= Q(path__in=self._paths_in_row(spec.department_row))

    @cached_property
    def currency(self) -> str:
        return currency_of(self._groups, self.todays_currency)

    def report(self, *, over_time: bool = True) -> Report:
        """Has all rows, unless the spec has a limit or is by workload."""
        total = Figures.sum_of([figures for _, figures in self._figures_of(self._groups)])
        limit = self.spec.limit or (MAX_PAGE_SIZE if self.is_by_workload else None)
        end = self._offset + limit if limit else None
        series = []
        if self.is_by_workload:
            rows, has_more = self._page_of_workloads(limit or MAX_PAGE_SIZE)
        else:
            all_rows = self._rows_of(self._groups)
            rows = all_rows[self._offset : end]
            has_more = self._offset + len(rows) < len(all_rows)
            if over_time and total.gpu_hours and len(self._columns) == 1:
                series = _series(self._attempts, self.span, self.period.edges, self._columns[0], all_rows)
        pools = Pool.objects.visible_to(self.principal).in_use().order_by("pk")
        return Report(
            by=self.spec.by,
            period=self.period,
            currency=self.currency,
            prices={pool.name: pool.price for pool in pools if pool.price is not None},
            todays_currency=self.todays_currency,
            rows=rows,
            next_cursor=f"{end}-{self._now.timestamp():.6f}" if has_more else None,
            total=total,
            series=series,
            corrections=_corrections_in(self.span, self.reader),
        )

    def row_batches(self) -> Iterator[list[ReportRow]]:
        """All rows. Those of a report by workload are read a batch at a time, the oldest workloads first."""
        if not self.is_by_workload:
            yield self._rows_of(self._groups)
            return
        ids = self._attempts.order_by("workload_id").values_list("workload_id", flat=True).distinct()
        batch = list(ids[:_WORKLOADS_PER_BATCH])
        while batch:
            yield self._rows_of_workloads(batch)
            batch = list(ids.filter(workload_id__gt=batch[-1])[:_WORKLOADS_PER_BATCH])

    def label_keys(self) -> list[str]:
        """The labels to offer. A reader learns of none from work that they may not see."""
        pairs = LabelPair.objects.all()
        if not self.reader.sees_everything and pairs.exists():
            pairs = pairs.filter(label_set__in=self._attempts.values("label_set"))
        return list(pairs.order_by("key").values_list("key", flat=True).distinct()[:MAX_LABEL_KEYS])

    @cached_property
    def _attempts(self) -> QuerySet[Attempt]:
        return attempts_in(self.span).filter(self._condition)

    @cached_property
    def _groups(self) -> list[UsageGroup]:
        """All usage. Workloads are too many to read at once, so their report takes only its total and paths from it."""
        columns = ["path"] if self.is_by_workload else self._columns
        return sum_usage(self.span, columns, self._condition, is_limited=True)

    @cached_property
    def _department_cells(self) -> dict[str, Cell]:
        index = 0 if self.is_by_workload else self._columns.index("path")
        paths = {group.key[index] for group in self._groups}
        is_narrowed = self._department or self.spec.department_row
        all_paths = self._paths_of(self._in_any_department) if is_narrowed else paths
        return department_cells(paths, self.reader, self._department, all_paths)

    def _filters(self) -> Q:
        spec = self.spec
        condition = Q(*map(labelled, split_selectors(spec.label)))
        if spec.project:
            condition &= Q(project=self.reader.project(spec.project))
        if spec.pool:
            condition &= Q(pool=self.reader.pool(spec.pool))
        if spec.person:  # an unknown name matches nothing, so that nobody learns who has an account
            condition &= Q(requester__in=list(Account.objects.called(spec.person).values_list("pk", flat=True)))
        return condition

    def _paths_of(self, condition: Q) -> list[str]:
        return list(attempts_in(self.span).filter(condition).values_list("path", flat=True).distinct())

    def _paths_in_row(self, name: str) -> list[str]:
        row_id = self.reader.department(name, "department_row").pk
        paths = filter(None, self._paths_of(self._condition))
        return [path for path in paths if self.reader.row_of(path, self._department).department_id == row_id]

    def _figures_of(self, groups: Sequence[UsageGroup]) -> list[tuple[tuple[Any, ...], Figures]]:
        currency, todays_currency = self.currency, self.todays_currency
        return [(group.key, figures_in(currency, group, todays_currency)) for group in groups]

    def _rows_of(self, groups: Sequence[UsageGroup]) -> list[ReportRow]:
        cells = []
        for index, dimension in enumerate(self.dimensions):
            keys = {group.key[index] for group in groups}
            if dimension != "department":
                cells.append(named_cells(self.principal, dimension, keys))
            elif keys <= self._department_cells.keys():
                cells.append(self._department_cells)
            else:  # work that was committed after the total had been read
                cells.append(department_cells(keys, self.reader, self._department, keys) | self._department_cells)
        return merge_rows(self._figures_of(groups), cells)

    def _rows_of_workloads(self, ids: Sequence[int]) -> list[ReportRow]:
        """In the order of the ids."""
        rows = self._rows_of(sum_usage(self.span, self._columns, self._condition & Q(workload__in=ids)))
        places = {workload_id: place for place, workload_id in enumerate(ids)}
        index = self._columns.index("workload")
        return sorted(rows, key=lambda row: places[next(iter(row.keys))[index]])

    def _page_of_workloads(self, size: int) -> tuple[list[ReportRow], bool]:
        """All rows of so many workloads, and whether more follow. The database ranks them by their hours alone."""
        figures = aggregates(self.span)
        hours = {name: figures[name] for name in ("gpu_hours_", "cpu_hours_")}
        ranked: QuerySet[Any] = self._attempts.values_list("workload").annotate(**hours)
        page = ranked.order_by("-gpu_hours_", "-cpu_hours_", "workload_id")[self._offset : self._offset + size + 1]
        ids = [workload_id for workload_id, *_ in page]
        return self._rows_of_workloads(ids[:size]), len(ids) > size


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
    attempts, [lookup] = with_columns(attempts, [column])
    cases = []
    for index, row in enumerate(charted):
        keys = [key for (key,) in row.keys]
        cases.append(When(Q((lookup, None) if keys == [None] else (f"{lookup}__in", keys)), then=index))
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
