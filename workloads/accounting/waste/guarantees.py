"""How much of each guarantee went unused, from the attempts and the recorded history of guarantees and supply.

At each moment, a project leaves unused what it is guaranteed and does not hold. A department leaves unused only what it
has not given to anything inside it, and what nothing inside it borrows, so no GPU counts at two levels. Borrowers take
first what nobody is guaranteed. The rest of what they hold is lent by all the unused guarantees, in proportion.

`GuaranteeTotals` rows cache the running totals, so that a report plays only the attempts near its period's two ends.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from django.db.models import Sum
from django.db.models.functions import ExtractHour
from django.utils import timezone

from quotas.models import PoolPrice
from workloads.accounting.ledger import TimeSpan
from workloads.models import GuaranteePeriod, GuaranteeTotals, SupplyPeriod
from workloads.models.attempts import USED_GPUS

_CACHE_LAG = timedelta(minutes=10)  # An attempt's end is recorded after the fact.
_HOURLY_FOR = timedelta(days=35)  # Of older totals, one a day is kept.
_TOTALS_PER_BATCH = 48
_RUN_SECONDS = 10  # after which a run begins no further batch

# By path: the GPU-seconds of its guarantee that were unused, and those of them that others borrowed.
Totals = dict[str, list[float]]


@dataclass(slots=True)
class _Branch:
    parent: "_Branch | None"
    guaranteed: float = 0
    used: float = 0
    claimed: float = 0  # by its own work, and by each branch inside it: the more of that one's guarantee and its use
    unused: float = 0
    # The sums, and what the ledger's two clocks read when they were last brought up to date.
    unused_seconds: float = 0
    lent_seconds: float = 0
    settled_at: float = 0
    settled_lent_time: float = 0


class _Ledger:
    """One pool's guarantees and their use, as time passes. A change costs only the branches above it."""

    def __init__(self) -> None:
        self._branches: dict[str, _Branch] = {}
        self._path_by_scope: dict[str, str] = {}
        self._held_by_path = defaultdict[str, float](float)
        self._capacity = 0.0
        self._used = 0.0
        self._unused = 0.0
        self._now = 0.0
        self._lent_time = 0.0  # the seconds so far, each weighted by the part of the unused guarantees that was lent

    def advance_to(self, moment: float) -> None:
        if self._unused > 0:
            idle = max(0, self._capacity - self._used)
            self._lent_time += (moment - self._now) * max(0, 1 - idle / self._unused)
        self._now = moment

    def add_capacity(self, _: str, gpus: float) -> None:
        self._capacity += gpus

    def add_guarantee(self, path: str, gpus: float) -> None:
        if gpus > 0:
            self._place(path)
        self._change(path, guaranteed=gpus, used=0)

    def add_use(self, path: str, gpus: float) -> None:
        self._used += gpus
        if not path:  # An earlier release has only just admitted it.
            return
        path = self._place(path) if gpus > 0 else self._path_by_scope[_last_id(path)]
        self._held_by_path[path] += gpus
        self._change(path, guaranteed=0, used=gpus)

    def totals(self) -> Totals:
        for branch in self._branches.values():
            self._settle(branch)
        return {
            path: [branch.unused_seconds, branch.lent_seconds]
            for path, branch in self._branches.items()
            if branch.unused_seconds
        }

    def _place(self, path: str) -> str:
        """After a project has moved, work that still runs under its old path uses its guarantee in the new place."""
        scope_id = _last_id(path)
        old_path = self._path_by_scope.get(scope_id, path)
        self._path_by_scope[scope_id] = path
        if old_path != path:
            held = self._held_by_path.pop(old_path, 0)
            self._change(old_path, guaranteed=0, used=-held)
            self._held_by_path[path] += held
            self._change(path, guaranteed=0, used=held)
        return path

    def _branch_at(self, path: str) -> _Branch:
        branch = self._branches.get(path)
        if not branch:
            above = path.removesuffix(f"{_last_id(path)}/")
            has_department = above.count("/") > 2  # and not only the site
            branch = self._branches[path] = _Branch(self._branch_at(above) if has_department else None)
        return branch

    def _change(self, path: str, *, guaranteed: float, used: float) -> None:
        branch: _Branch | None = self._branch_at(path)
        claimed = used
        while branch:
            claim_before = max(branch.guaranteed, branch.used)
            branch.guaranteed += guaranteed
            branch.used += used
            branch.claimed += claimed
            unused = max(0, branch.guaranteed - branch.claimed)
            if unused != branch.unused:
                self._settle(branch)
                self._unused += unused - branch.unused
                branch.unused = unused
            claimed = max(branch.guaranteed, branch.used) - claim_before
            guaranteed = 0
            branch = branch.parent

    def _settle(self, branch: _Branch) -> None:
        branch.unused_seconds += branch.unused * (self._now - branch.settled_at)
        branch.lent_seconds += branch.unused * (self._lent_time - branch.settled_lent_time)
        branch.settled_at = self._now
        branch.settled_lent_time = self._lent_time


def unused_guarantees(pool_id: int, span: TimeSpan) -> Totals:
    """The span should not begin before `history_start`, since the attempts from then would be read for nothing."""
    cached = GuaranteeTotals.objects.filter(pool=pool_id).order_by("-until")
    last = cached.filter(until__gt=span.since, until__lte=span.until).first()
    if not last:
        return _play_once(pool_id, span.since, span.until)
    first = cached.filter(until__gte=span.since).last() or last
    before = _play_once(pool_id, span.since, first.until)
    after = _play_once(pool_id, last.until, span.until)
    return _combine([last.gpu_seconds, before, after], less=first.gpu_seconds)


def cache_guarantee_totals() -> None:
    """A periodic task. Each pool's totals are carried forward to the last full hour."""
    now = timezone.now()
    deadline = time.monotonic() + _RUN_SECONDS
    for pool_id in SupplyPeriod.objects.filter(until=None).values_list("pool", flat=True):
        old = GuaranteeTotals.objects.filter(pool=pool_id, until__lt=now - _HOURLY_FOR)
        old.alias(hour=ExtractHour("until", tzinfo=UTC)).exclude(hour=0).delete()
        while _cache_next_batch(pool_id, now) and time.monotonic() < deadline:
            pass


def drop_totals_after(pool_id: int, moment: datetime) -> None:
    GuaranteeTotals.objects.filter(pool=pool_id, until__gt=moment).delete()


def _cache_next_batch(pool_id: int, now: datetime) -> bool:
    """Returns whether there may be more to do."""
    last = GuaranteeTotals.objects.filter(pool=pool_id).order_by("-until").first()
    since = last.until if last else SupplyPeriod.objects.filter(pool=pool_id).earliest("since").since
    moments = _moments_to_cache(pool_id, since, now)[:_TOTALS_PER_BATCH]
    if not moments:
        return False
    earlier = last.gpu_seconds if last else {}
    rows = [
        GuaranteeTotals(pool_id=pool_id, until=until, gpu_seconds=_rounded(_combine([earlier, totals])))
        for until, totals in zip(moments, _play(pool_id, since, moments), strict=True)
    ]
    GuaranteeTotals.objects.bulk_create(rows, ignore_conflicts=True)
    return len(moments) == _TOTALS_PER_BATCH


def _moments_to_cache(pool_id: int, since: datetime, now: datetime) -> list[datetime]:
    """Where a report's period is likely to begin or end, or to be split by a new price."""
    prices = PoolPrice.objects.filter(pool=pool_id, starts_at__gt=since, starts_at__lte=now - _CACHE_LAG)
    moments = set(prices.values_list("starts_at", flat=True))
    moment = since.astimezone(UTC).replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
    while moment <= now - _CACHE_LAG:
        if moment.hour == 0 or moment >= now - _HOURLY_FOR:
            moments.add(moment)
        moment += timedelta(hours=1)
    return sorted(moments)


def _play_once(pool_id: int, since: datetime, until: datetime) -> Totals:
    return next(_play(pool_id, since, [until])) if since < until else {}


def _play(pool_id: int, since: datetime, moments: Sequence[datetime]) -> Iterator[Totals]:
    """Yields the totals from `since` up to each of the moments, which are in order."""
    span = TimeSpan(since, moments[-1])
    ledger = _Ledger()
    length = (span.until - since).total_seconds()
    changes = []
    # Guarantees come last, so that of two paths that a project has at one moment, that of its guarantee stands.
    for order, (add, intervals) in enumerate(_intervals(pool_id, span, ledger)):
        for path, start, end, gpus in intervals:
            if start < end:
                changes.append((start, order, add, path, gpus))
                if end < length:
                    changes.append((end, order, add, path, -gpus))
    changes.sort(key=lambda change: change[:2], reverse=True)
    for moment in moments:
        offset = (moment - since).total_seconds()
        while changes and changes[-1][0] <= offset:
            at, _, add, path, gpus = changes.pop()
            ledger.advance_to(at)
            add(path, gpus)
        ledger.advance_to(offset)
        yield ledger.totals()


def _intervals(pool_id: int, span: TimeSpan, ledger: _Ledger) -> list[tuple[Any, Any]]:
    """The ledger's methods, each with rows of a path, a start and an end as offsets into the span, and GPUs."""
    bounds = span.offset_of("since"), span.offset_of("until")
    supply = SupplyPeriod.objects.filter(pool=pool_id).overlapping(span.since, span.until)
    guarantees = GuaranteePeriod.objects.filter(pool=pool_id).overlapping(span.since, span.until)
    attempts = span.attempts().filter(pool=pool_id, charges_gpus=True)
    held = attempts.values_list("path", span.offset_of("admitted_at"), span.offset_of("ended_at"))
    return [
        (ledger.add_capacity, supply.values_list("pool", *bounds, "max_gpus")),
        (ledger.add_use, held.annotate(total=Sum(USED_GPUS))),
        (ledger.add_guarantee, guarantees.values_list("path", *bounds, "gpus")),
    ]


def _combine(parts: Sequence[Totals], less: Totals | None = None) -> Totals:
    combined = defaultdict[str, list[float]](partial(list, (0.0, 0.0)))
    for sign, part in [*((1, part) for part in parts), (-1, less or {})]:
        for path, (unused, lent) in part.items():
            sums = combined[path]
            sums[0] += sign * unused
            sums[1] += sign * lent
    return combined


def _rounded(totals: Totals) -> Totals:
    return {path: [round(seconds, 3) for seconds in sums] for path, sums in totals.items()}


def _last_id(path: str) -> str:
    return path.rsplit("/", 2)[1]
