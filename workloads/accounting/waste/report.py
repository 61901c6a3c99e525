"""Sums the GPU-hours that were idle, lost to preemption or failure, or guaranteed and unused.

An attempt's hours after its last checkpoint are lost, if it was preempted or failed. Only its other hours can be idle.
An unused guarantee that others borrowed is among their hours. So the four figures of waste never share an hour.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from django.db.models import Case, Max, Q, QuerySet, Sum, Value, When
from django.db.models.functions import Coalesce
from pydantic import Field

from quotas.models import PoolPrice
from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.models.scopes import lineage_of
from turnwell.schema import any_case
from workloads.accounting.ledger import TimeSpan
from workloads.accounting.reports.periods import Period, PeriodSpec
from workloads.accounting.waste.guarantees import unused_guarantees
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
from workloads.models import Attempt, SupplyPeriod
from workloads.models.attempts import USED_GPUS
from workloads.specs.states import FAILURES, PREEMPTIONS

FIGURES = "idle", "preempted", "failed", "unused"
_GUARANTEES_BY = "department", "project", "pool"
_NEGLIGIBLE_SECONDS = 0.1  # of a GPU. What is left of a difference of rounded sums is less.


class WasteSpec(PeriodSpec):
    by: Annotated[Literal["department", "project", "person", "pool", "workload", "outcome"], any_case] = Field(
        default="project", description=f"What a row is. The {MAX_WORKLOADS} largest workloads get a row each."
    )
    figure: Annotated[Literal["idle", "preempted", "failed", "unused"], any_case] | None = Field(
        default=None, description="The figure by which rows are ordered. By default, the sum of all four."
    )


class _Sums(NamedTuple):
    """GPU-seconds. Those from `priced_idle` on have only the seconds with a price, and then those times the price."""

    idle: float = 0
    preempted: float = 0
    failed: float = 0
    unused: float = 0
    held: float = 0
    unmeasured: float = 0
    unknown_preempted: float = 0
    unknown_failed: float = 0
    lent: float = 0
    priced_idle: float = 0
    priced_preempted: float = 0
    priced_failed: float = 0
    priced_unused: float = 0
    idle_cost: float = 0
    preempted_cost: float = 0
    failed_cost: float = 0
    unused_cost: float = 0


_AS_READ = _Sums._fields.index("priced_idle")
_NOTHING = _Sums()


class Amount(NamedTuple):
    gpu_hours: float | None  # None if nothing is known
    cost: float | None  # None if none of the hours has a price
    unpriced_hours: float = 0
    unknown_hours: float = 0  # held by attempts for which this figure is not known


@dataclass(frozen=True, slots=True)
class Waste:
    sums: _Sums
    has_guarantees: bool  # they are known for some of the period, and such a row can have one

    @property
    def held_hours(self) -> float:
        return self.sums.held / 3600

    @property
    def idle(self) -> Amount:
        sums = self.sums
        return _amount(sums.idle, sums.priced_idle, sums.idle_cost, sums.unmeasured)

    @property
    def preempted(self) -> Amount:
        sums = self.sums
        return _amount(sums.preempted, sums.priced_preempted, sums.preempted_cost, sums.unknown_preempted)

    @property
    def failed(self) -> Amount:
        sums = self.sums
        return _amount(sums.failed, sums.priced_failed, sums.failed_cost, sums.unknown_failed)

    @property
    def unused(self) -> Amount:
        sums = self.sums
        return _amount(sums.unused, sums.priced_unused, sums.unused_cost) if self.has_guarantees else Amount(None, None)

    @property
    def lent_hours(self) -> float | None:
        return self.sums.lent / 3600 if self.has_guarantees else None

    @property
    def amounts(self) -> dict[str, Amount]:
        return {name: getattr(self, name) for name in FIGURES}


class WasteRow(NamedTuple):
    subject: Subject
    waste: Waste


@dataclass(frozen=True)
class WasteReport:
    by: str
    period: Period
    currency: str
    known_since: datetime | None  # of guarantees
    rows: list[WasteRow]  # the largest first. They add up to the total, but for guarantees where a row has none
    total: Waste


class _Part(NamedTuple):
    """What one row has at one price."""

    key: Any
    price: float | None
    currency: str
    seconds: tuple[float, ...]  # the first `_AS_READ` of `_Sums`


def build_waste_report(principal: Principal, spec: WasteSpec) -> WasteReport:
    selection = Selection(principal, spec)
    span = selection.span
    attempts = selection.filter(span.attempts()).filter(charges_gpus=True)
    ranked = (spec.figure,) if spec.figure else FIGURES
    if spec.by == "workload":
        parts = _workload_parts(attempts, span, ranked)
    else:
        parts = _attempt_parts(attempts, span, COLUMNS[spec.by])
    has_guarantees = selection.is_on_record and not spec.person
    guarantee_parts = _guarantee_parts(selection, spec.by) if has_guarantees else []
    currencies = _Currencies(attempts, [*parts, *guarantee_parts])
    sums_by_key = currencies.with_costs([*parts, *guarantee_parts])
    total = Waste(_add_up([sums for of_key in sums_by_key.values() for sums in of_key]), has_guarantees)

    others = _add_up(sums_by_key.pop(None, []))
    rows_have_guarantees = has_guarantees and spec.by in _GUARANTEES_BY
    rows = [
        WasteRow(subject, Waste(_add_up([sums for key in keys for sums in sums_by_key[key]]), rows_have_guarantees))
        for subject, keys in keys_by_subject(selection, spec.by, sums_by_key).items()
    ]
    first = FIGURES.index(ranked[0])
    rows.sort(key=lambda row: (-sum(row.waste.sums[first : first + len(ranked)]), -row.waste.sums.held, row.subject))
    if others.held >= _NEGLIGIBLE_SECONDS:
        rows.append(WasteRow(OTHERS, Waste(others, has_guarantees=False)))
    return WasteReport(spec.by, selection.period, currencies.chosen, selection.known_since, rows, total)


def _expressions(span: TimeSpan) -> dict[str, tuple[Any, Q]]:
    """For each of `_Sums` that attempts have: an attempt's GPU-seconds, and which attempts count."""
    busy = Coalesce("busy", "activity__mean")
    is_measured = Q(busy__isnull=False) | Q(activity__mean__isnull=False)
    is_loss_known = Q(saved_until__isnull=False)
    is_loss_unknown = Q(saved_until=None, ended_at__isnull=False)
    lost = USED_GPUS * (span.offset_of("ended_at") - span.offset_of("saved_until"))
    kept = span.charged - Case(When(is_loss_known, lost), default=Value(0.0))
    was_preempted = Q(outcome__in=sorted(PREEMPTIONS))
    has_failed = Q(outcome__in=sorted(FAILURES))
    return {
        "idle": (kept * (1 - busy), is_measured),
        "preempted": (lost, is_loss_known & was_preempted),
        "failed": (lost, is_loss_known & has_failed),
        "held": (span.charged, Q()),
        "unmeasured": (kept, Q(busy=None, activity__mean=None)),
        "unknown_preempted": (span.charged, was_preempted & is_loss_unknown),
        "unknown_failed": (span.charged, has_failed & is_loss_unknown),
    }


def _attempt_parts(attempts: QuerySet[Attempt], span: TimeSpan, column: str | None) -> list[_Part]:
    """Without a column, the key is None."""
    sums = {f"{name}_": Sum(value, filter=which, default=0.0) for name, (value, which) in _expressions(span).items()}
    groups = attempts.values_list(column or "charges_gpus", "price", "currency").annotate(**sums)
    return [
        _Part(key if column else None, price, currency, (idle, preempted, failed, 0, *others, 0))
        for key, price, currency, idle, preempted, failed, *others in groups
    ]


def _workload_parts(attempts: QuerySet[Attempt], span: TimeSpan, figures: tuple[str, ...]) -> list[_Part]:
    """The largest by those figures, and under None the rest. For `unused`, which none has, all the others rank them."""
    expressions = _expressions(span)
    names = [name for name in figures if name in expressions] or [name for name in FIGURES if name in expressions]
    terms = [Case(When(which, value), default=Value(0.0)) for value, which in map(expressions.__getitem__, names)]
    ids = largest_ids(largest_workloads(attempts, sum(terms[1:], terms[0])))
    largest = _attempt_parts(attempts.filter(workload__in=ids), span, "workload")
    taken_out = [part._replace(key=None, seconds=tuple(-value for value in part.seconds)) for part in largest]
    return [*largest, *_attempt_parts(attempts, span, None), *taken_out]


def _guarantee_parts(selection: Selection, by: str) -> list[_Part]:
    """Nobody was charged for an unused guarantee. Its cost is what the pool's price of that time would have been."""
    assert selection.known_since
    known = TimeSpan(max(selection.span.since, selection.known_since), selection.span.until)
    recorded = SupplyPeriod.objects.filter(pool__in=selection.pools()).overlapping(known.since, known.until)
    project_ids = set(Scope.objects.projects().values_list("pk", flat=True)) if by == "department" else set()
    seconds = defaultdict[tuple[Any, float | None, str], list[float]](lambda: [0.0, 0.0])  # unused, and lent
    for pool_id in recorded.values_list("pool", flat=True).distinct():
        for span, price, currency in _spans_by_price(pool_id, known):
            for path, (unused, lent) in unused_guarantees(pool_id, span).items():
                if unused < _NEGLIGIBLE_SECONDS or not selection.has_guarantee_at(path):
                    continue
                key: Any = {"pool": pool_id}.get(by)
                if by == "project":
                    key = lineage_of(path)[-1]
                elif by == "department":  # What a department has not given away counts like a project of its own.
                    key = path if lineage_of(path)[-1] in project_ids else f"{path}0/"
                sums = seconds[key, price, currency]
                sums[0] += max(0, unused - lent)
                sums[1] += max(0, lent)
    return [_Part(*alike, (0, 0, 0, unused, 0, 0, 0, 0, lent)) for alike, (unused, lent) in seconds.items()]


def _spans_by_price(pool_id: int, span: TimeSpan) -> list[tuple[TimeSpan, float | None, str]]:
    spans = []
    until = span.until
    for price in PoolPrice.objects.filter(pool=pool_id).begun_by(span.until):
        spans.append((TimeSpan(max(price.starts_at, span.since), until), price.amount, price.currency))
        until = price.starts_at
        if until <= span.since:
            return spans
    return [*spans, (TimeSpan(span.since, until), None, "")]


class _Currencies:
    """Costs are in the currency of the latest priced attempt, as in Usage. Hours in any other count as unpriced."""

    def __init__(self, attempts: QuerySet[Attempt], parts: list[_Part]) -> None:
        self._todays = Installation.objects.get().currency
        found = {part.currency or self._todays for part in parts if part.price is not None}
        if len(found) > 1:
            latest = attempts.exclude(price=None).values_list("currency").annotate(at=Max("admitted_at"))
            found = {currency or self._todays for currency, _ in latest.order_by("-at")[:1]}
        self.chosen = found.pop() if found else self._todays

    def with_costs(self, parts: list[_Part]) -> dict[Any, list[Any]]:
        """By key, each part's values for `_Sums`."""
        by_key = defaultdict[Any, list[Any]](list)
        for key, price, currency, seconds in parts:
            if price is None or (currency or self._todays) != self.chosen:
                by_key[key].append((*seconds, *_NOTHING[_AS_READ:]))
                continue
            idle, preempted, failed, unused = seconds[: len(FIGURES)]
            costs = idle * price, preempted * price, failed * price, unused * price
            by_key[key].append((*seconds, idle, preempted, failed, unused, *costs))
        return by_key


def _add_up(parts: list[Any]) -> _Sums:
    return _Sums._make(parts[0]) if len(parts) == 1 else _Sums(*map(sum, zip(*parts, strict=True)))


def _amount(seconds: float, priced: float, cost: float, unknown: float = 0) -> Amount:
    unknown = unknown if unknown >= _NEGLIGIBLE_SECONDS else 0
    if seconds < _NEGLIGIBLE_SECONDS:
        return Amount(None if unknown else 0, None, unknown_hours=unknown / 3600)
    known_cost = cost / 3600 if priced >= _NEGLIGIBLE_SECONDS else None
    return Amount(seconds / 3600, known_cost, max(0, round(seconds - priced, 3)) / 3600, unknown / 3600)
