"""Demand against supply, for each pool and step of a period. Demand is the GPUs that ran, and those that waited.

A wait is read from the attempt in which it ended, from the queue while it lasts, and else from an `AbandonedWait`.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import DateTimeField, F, FloatField, Func, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce
from django.db.models.sql.compiler import SQLCompiler
from pydantic import Field

from quotas.models import Pool
from tenants.auth.principal import Principal
from turnwell.schema import any_case
from workloads.accounting.ledger import BucketIndex
from workloads.accounting.reports.periods import Period, PeriodSpec
from workloads.accounting.waste.rows import (
    COLUMNS,
    MAX_WORKLOADS,
    OTHERS,
    Subject,
    keys_by_subject,
    largest_ids,
    largest_workloads,
)
from workloads.accounting.waste.selection import Selection
from workloads.models import AbandonedWait, Attempt, GuaranteePeriod, QueueEntry, SupplyPeriod
from workloads.models.attempts import USED_GPUS


class DemandSpec(PeriodSpec):
    by: Annotated[Literal["department", "project", "person", "workload"], any_case] = Field(
        default="project", description=f"What a row is. The {MAX_WORKLOADS} workloads that waited most get a row each."
    )


@dataclass(frozen=True)
class PoolDemand:
    """Each list has the mean GPUs of each step that has begun. None stands for a step that is not on record."""

    pool: Pool
    running: list[float]
    waiting: list[float]
    supply: list[float | None]
    max_supply: list[float | None]  # with the nodes that an autoscaler could have added
    guaranteed: list[float | None]  # to the branch that the report is about. None for the whole site or a person
    running_hours: float
    waiting_hours: float
    supply_hours: float | None


class DemandRow(NamedTuple):
    """The GPU-hours that work asked for while it waited, by how the wait ended."""

    subject: Subject
    started_hours: float
    queued_hours: float
    abandoned_hours: float | None  # None if the record begins only after the period

    @property
    def waiting_hours(self) -> float:
        return self.started_hours + self.queued_hours + (self.abandoned_hours or 0)


@dataclass(frozen=True)
class DemandReport:
    by: str
    period: Period
    known_since: datetime | None  # of supply, guarantees and abandoned waits
    is_whole_site: bool
    pools: list[PoolDemand]
    rows: list[DemandRow]  # the largest first


class _QueuedAt(Func):
    """When the wait began that ended with an attempt's admission."""

    output_field = DateTimeField()
    arg_joiner = " - interval '1 second' * "
    template = "(%(expressions)s)"

    def __init__(self) -> None:
        super().__init__("admitted_at", "waited")

    def as_sqlite(self, compiler: SQLCompiler, connection: BaseDatabaseWrapper, **extra: Any) -> Any:
        """SQLite rounds this to whole seconds, which is good only for telling the step."""
        return self.as_sql(compiler, connection, template="datetime(%(expressions)s || ' seconds')", arg_joiner=", -")


class _Waits(NamedTuple):
    rows: QuerySet[Any]
    gpus: Any
    since: str | Func
    # The seconds from the span's start to the wait's start and end, each cut to the span.
    start: Any
    end: Any

    @property
    def gpu_seconds(self) -> Any:
        return self.gpus * (self.end - self.start)


class _Curve:
    """GPU-seconds in each step, from the moments at which GPUs were added and taken away."""

    def __init__(self, offsets: list[float]) -> None:
        self._offsets = offsets
        self._gpus = [0.0] * len(offsets)
        self._weighted_offsets = [0.0] * len(offsets)

    def add(self, step: int | None, gpus: float, weighted_offset: float, sign: int) -> None:
        """Takes the sums over some changes in one step: of their GPUs, and of those times their offsets."""
        if step is not None:
            self._gpus[step] += sign * gpus
            self._weighted_offsets[step] += sign * weighted_offset

    def seconds(self) -> list[float]:
        sums = []
        level = 0.0
        for step, (start, end) in enumerate(pairwise(self._offsets)):
            seconds = level * (end - start) + self._gpus[step] * end - self._weighted_offsets[step]
            sums.append(max(0, round(seconds, 3)))
            level += self._gpus[step]
        return sums


class _Steps:
    """The steps of a period that have begun. The last one ends now, at the latest."""

    def __init__(self, selection: Selection) -> None:
        self.span = span = selection.span
        self.edges = [*(edge for edge in selection.period.edges if edge < span.until), span.until]
        self.offsets = [(edge - span.since).total_seconds() for edge in self.edges]

    def curves(self) -> defaultdict[int, _Curve]:
        return defaultdict(lambda: _Curve(self.offsets))

    def index_of(self, moment: str | Func) -> BucketIndex:
        return BucketIndex(moment, self.edges[1:-1])

    def means(self, seconds: list[float]) -> list[float]:
        return [part / (end - start) for part, (start, end) in zip(seconds, pairwise(self.offsets), strict=True)]

    def known_means(self, seconds: list[float], known_since: datetime | None) -> list[float | None]:
        """The step in which the record begins has the mean from then on."""
        means: list[float | None] = []
        for part, (start, end) in zip(seconds, pairwise(self.edges), strict=True):
            length = (end - max(start, known_since)).total_seconds() if known_since else 0
            means.append(part / length if length > 0 else None)
        return means


def build_demand_report(principal: Principal, spec: DemandSpec) -> DemandReport:
    selection = Selection(principal, spec)
    pools: list[PoolDemand] = []
    rows: list[DemandRow] = []
    if selection.span.since < selection.span.until:
        waits = _waits_of(selection)
        pools, total = _demand_by_pool(selection, waits)
        rows = _rows(selection, spec.by, waits, total)
    return DemandReport(
        by=spec.by,
        period=selection.period,
        known_since=selection.known_since,
        is_whole_site=selection.is_whole_site,
        pools=pools,
        rows=rows,
    )


def _waits_of(selection: Selection) -> tuple[_Waits, _Waits, _Waits]:
    """Those that ended in a start, those that go on, and those that were abandoned."""
    span = selection.span
    queued_at = _QueuedAt()
    attempts = Attempt.objects.filter(Q(ended_at__gte=span.since) | Q(ended_at=None), charges_gpus=True).order_by()
    attempts = attempts.alias(queued_at=queued_at).filter(queued_at__lt=span.until)
    entries = QueueEntry.objects.leading().filter(since__lt=span.until, workload__counted_gpus__gt=0)
    entries = entries.alias(
        path=F("workload__project__path"), project=F("workload__project"), requester=F("workload__requester")
    )
    entry_gpus = Coalesce("workload__usage_gpus", "workload__counted_gpus", output_field=FloatField())
    length = Value((span.until - span.since).total_seconds())
    abandoned = AbandonedWait.objects.overlapping(span.since, span.until)
    start = span.offset_of("since")
    return (
        _Waits(
            selection.filter(attempts),
            USED_GPUS,
            queued_at,
            span.offset_of("admitted_at", earlier_by=F("waited")),
            span.offset_of("admitted_at"),
        ),
        _Waits(selection.filter(entries), entry_gpus, "since", start, length),
        _Waits(selection.filter(abandoned), F("gpus"), "since", start, span.offset_of("until")),
    )


def _demand_by_pool(selection: Selection, waits: tuple[_Waits, _Waits, _Waits]) -> tuple[list[PoolDemand], list[float]]:
    """Also returns the GPU-hours of each of the three kinds of waits."""
    steps = _Steps(selection)
    span = selection.span
    started, queued, abandoned = waits
    running = steps.curves()
    waiting = before_start, in_queue, given_up = [steps.curves() for _ in waits]
    moments = [
        (started.since, started.start, [(before_start, 1)]),
        ("admitted_at", started.end, [(before_start, -1), (running, 1)]),
        ("ended_at", span.offset_of("ended_at"), [(running, -1)]),
    ]
    _add_changes(steps, started.rows, started.gpus, moments)
    _add_changes(steps, queued.rows, queued.gpus, [("since", queued.start, [(in_queue, 1)])])
    _add_periods(steps, abandoned.rows, "gpus", given_up)

    visible = selection.pools()
    supply = steps.curves()
    max_supply = steps.curves()
    guaranteed = steps.curves()
    recorded = SupplyPeriod.objects.filter(pool__in=visible).overlapping(span.since, span.until)
    _add_periods(steps, recorded, "gpus", supply)
    _add_periods(steps, recorded, "max_gpus", max_supply)
    has_guarantees = not (selection.is_whole_site or selection.person)
    if has_guarantees:
        _add_periods(steps, _outermost_guarantees(selection), "gpus", guaranteed)

    demands = []
    visible_ids = {pool.pk for pool in visible}
    for pool in Pool.objects.filter(pk__in={*running, *in_queue, *given_up, *supply}).order_by("pk"):
        known_since = selection.known_since if pool.pk in visible_ids else None
        running_seconds = running[pool.pk].seconds()
        waiting_seconds = [sum(step) for step in zip(*(curves[pool.pk].seconds() for curves in waiting), strict=True)]
        supply_seconds = supply[pool.pk].seconds()
        demands.append(
            PoolDemand(
                pool=pool,
                running=steps.means(running_seconds),
                waiting=steps.means(waiting_seconds),
                supply=steps.known_means(supply_seconds, known_since),
                max_supply=steps.known_means(max_supply[pool.pk].seconds(), known_since),
                guaranteed=steps.known_means(guaranteed[pool.pk].seconds(), known_since if has_guarantees else None),
                running_hours=sum(running_seconds) / 3600,
                waiting_hours=sum(waiting_seconds) / 3600,
                supply_hours=sum(supply_seconds) / 3600 if known_since and selection.is_on_record else None,
            )
        )
    return demands, [sum(sum(curve.seconds()) for curve in curves.values()) / 3600 for curves in waiting]


_Moment = tuple[str | Func, Any, list[tuple[defaultdict[int, _Curve], int]]]


def _add_changes(steps: _Steps, rows: QuerySet[Any], gpus: Any, moments: list[_Moment]) -> None:
    """A moment is a column, its offset into the span, and the curves to which a row then adds or from which it takes.

    The database groups the rows by the steps in which those moments fall.
    """
    groups = rows.values_list("pool", *(steps.index_of(column) for column, _, _ in moments))
    weighted = {f"weighted_{number}": Sum(gpus * offset) for number, (_, offset, _) in enumerate(moments)}
    for pool_id, *values in groups.annotate(total=Sum(gpus), **weighted):
        total = values[len(moments)]
        for number, (_, _, effects) in enumerate(moments):
            for curves, sign in effects:
                curves[pool_id].add(values[number], total, values[len(moments) + 1 + number], sign)


def _add_periods(steps: _Steps, rows: QuerySet[Any], column: str, curves: defaultdict[int, _Curve]) -> None:
    moments: list[_Moment] = [
        ("since", steps.span.offset_of("since"), [(curves, 1)]),
        ("until", steps.span.offset_of("until"), [(curves, -1)]),
    ]
    _add_changes(steps, rows, F(column), moments)


def _outermost_guarantees(selection: Selection) -> QuerySet[GuaranteePeriod]:
    """A department's guarantee holds those inside it."""
    periods = GuaranteePeriod.objects.overlapping(selection.span.since, selection.span.until)
    paths = [
        path
        for path in periods.values_list("path", flat=True).distinct()
        if selection.has_guarantee_at(path) and not selection.has_guarantee_at(f"{path.rsplit('/', 2)[0]}/")
    ]
    return periods.filter(path__in=paths)


def _rows(selection: Selection, by: str, waits: Iterable[_Waits], total: list[float]) -> list[DemandRow]:
    sources = list(waits)
    if by == "workload":
        longest = _longest_waiting(sources)
        sources = [source._replace(rows=source.rows.filter(workload__in=longest)) for source in sources]
    hours = defaultdict[Any, list[float]](lambda: [0.0] * len(sources))
    for index, source in enumerate(sources):
        for value, seconds in source.rows.values_list(F(COLUMNS[by])).annotate(seconds=Sum(source.gpu_seconds)):
            if seconds > 0:
                hours[value][index] = seconds / 3600
    rows = [
        DemandRow(subject, *map(sum, zip(*(hours[value] for value in values), strict=True)))
        for subject, values in keys_by_subject(selection, by, hours).items()
    ]
    rows.sort(key=lambda row: (-row.waiting_hours, row.subject))
    rest = [max(0, round(whole - sum(row[index] for row in hours.values()), 3)) for index, whole in enumerate(total)]
    if by == "workload" and any(rest):
        rows.append(DemandRow(OTHERS, *rest))
    if selection.is_on_record:
        return rows
    return [row._replace(abandoned_hours=row.abandoned_hours or None) for row in rows]


def _longest_waiting(sources: list[_Waits]) -> list[int]:
    started, *others = sources
    seconds_by_id = defaultdict[int, float](float, largest_workloads(started.rows, started.gpu_seconds))
    for source in others:
        sums = source.rows.values_list("workload").annotate(seconds=Sum(source.gpu_seconds))
        for workload_id, seconds in sums.order_by("-seconds")[:MAX_WORKLOADS]:
            seconds_by_id[workload_id] += seconds
    return largest_ids(seconds_by_id)
