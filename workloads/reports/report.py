"""Sums attempts by department, project, person or pool, and over the steps of the period."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Case, F, QuerySet, Sum, When
from django.utils import timezone

from quotas.models import Pool
from tenants.models import Account, Installation, Scope
from tenants.models.scopes import lineage_of
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.scopes import scope_of
from workloads.ledger import Passed, Stretch
from workloads.models import Attempt
from workloads.reports.figures import Figures, aggregates
from workloads.reports.periods import Period, ReportEntry, period_of

SERIES = 7  # the largest rows are followed over time, and the rest together
_COLUMNS = {"department": "project", "project": "project", "person": "requester", "pool": "pool"}


class Row(NamedTuple):
    name: str
    figures: Figures
    keys: list[int]  # what it sums, in the report's column


@dataclass(frozen=True)
class Series:
    name: str | None  # None: all the others
    gpu_hours: list[float]  # for each step


@dataclass(frozen=True)
class Report:
    by: str
    within: Scope
    period: Period
    currency: str
    prices: dict[str, float]  # today's, by pool
    rows: list[Row]  # the largest first
    total: Figures
    series: list[Series]


def report_for(principal: Principal, asked: ReportEntry, *, over_time: bool = True) -> Report:
    period, within = period_of(asked), scope_of(principal, asked)
    stretch = Stretch(period.edges[0], min(period.edges[-1], timezone.now()))
    attempts, column = _narrowed(stretch.attempts(), principal, asked, within), _COLUMNS[asked.by]
    earlier = dict(Pool.objects.exclude(earlier_price=None).values_list("pk", "earlier_price"))
    sums = attempts.values_list(column).annotate(**aggregates(stretch, earlier))
    found, keys = {row[0]: Figures._make(row[1:]) for row in sums}, defaultdict[str, list[int]](list)
    names = _departments(principal, within, found) if asked.by == "department" else _names(asked.by, found.keys())
    for key, name in names.items():
        keys[name].append(key)
    rows = (Row(name, Figures.sum_of([found[key] for key in own]), own) for name, own in keys.items())
    ranked = sorted(rows, key=lambda row: (-row.figures.gpu_hours, -row.figures.cpu_hours, row.name))
    total = Figures.sum_of(list(found.values()))
    priced = Pool.objects.visible_to(principal).order_by("pk")
    return Report(
        asked.by,
        within,
        period,
        Installation.objects.get().currency,
        {pool.name: pool.price for pool in priced if pool.price is not None},
        ranked,
        total,
        _series(attempts, stretch, period.edges, column, ranked) if over_time and total.gpu_hours else [],
    )


def _narrowed(rows: QuerySet[Attempt], principal: Principal, asked: ReportEntry, within: Scope) -> QuerySet[Attempt]:
    if within.parent_id or not principal.can_everywhere(Permission.VIEW):
        rows = rows.filter(project__in=list(_projects(principal, within).values_list("pk", flat=True)))
    if asked.pool:
        rows = rows.filter(pool=Pool.objects.visible_to(principal).resolve(asked.pool, "pool"))
    if asked.person:  # an unknown one has used nothing, so that nobody learns who has an account
        rows = rows.filter(requester__in=list(Account.objects.called(asked.person).values_list("pk", flat=True)))
    return rows


def _names(by: str, keys: Collection[int]) -> dict[int, str]:
    rows: Any = {"project": Scope.objects, "person": Account.objects, "pool": Pool.objects}[by]
    names = rows.filter(pk__in=keys) if len(keys) <= 100 else rows.all()
    return {key: name for key, name in names.values_list("pk", "name") if key in keys}


def _departments(principal: Principal, within: Scope, keys: Collection[int]) -> dict[int, str]:
    """Of projects, at the first level at which the reader's part. That does not hang on the period."""
    above = {key: lineage_of(path)[:-1] for key, path in _projects(principal, within).values_list("pk", "path")}
    names, chains, level = dict(Scope.objects.departments().values_list("pk", "name")), set(above.values()), 1
    while len({each[: level + 1] for each in chains}) == 1 and any(each[level + 1 :] for each in chains):
        level += 1
    return {key: names[above[key][: level + 1][-1]] for key in keys}


def _projects(principal: Principal, within: Scope) -> QuerySet[Scope]:
    return Scope.objects.allowing(principal, Permission.VIEW).projects().filter(path__startswith=within.path)


def _series(
    attempts: QuerySet[Attempt], stretch: Stretch, edges: Sequence[datetime], column: str, rows: list[Row]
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
