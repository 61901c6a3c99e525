"""How long guaranteed work has had to wait, by pool and by department or project.

`GuaranteedWaitTotals` rows cache the sums, so that a page reads only the attempts of the last few minutes. An attempt's
wait is fixed at its admission, and a pool admits under its lock. So the ids tell which attempts a cached sum lacks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Max, Min, Q, QuerySet, Sum
from django.utils import timezone

from quotas.models import Pool
from tenants.models.scopes import lineage_of
from workloads.models import Attempt, GuaranteedWaitTotals, QueueEntry

WAITS_PERIOD = timedelta(days=7)
CACHE_INTERVAL_SECONDS = 300
_CACHE_LIFETIME = timedelta(hours=1)  # An older row would count too many waits from before the period.


@dataclass(slots=True)
class GuaranteedWaits:
    """In seconds. All but `current` are of the attempts that were admitted in the period."""

    count: int = 0
    total: float = 0
    longest: float | None = None
    current: float | None = None  # the longest wait that is going on

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None


def guaranteed_waits_in(pool_ids: Collection[int]) -> defaultdict[tuple[int, int], GuaranteedWaits]:
    """By the ids of a pool and a scope. A department has the waits of all the projects inside it."""
    now = timezone.now()
    waits = defaultdict[tuple[int, int], GuaranteedWaits](GuaranteedWaits)
    for pool_id, path, count, total, longest in _past_waits(pool_ids, now):
        for scope_id in lineage_of(path):
            of_scope = waits[pool_id, scope_id]
            of_scope.count += count
            of_scope.total += total
            of_scope.longest = max(of_scope.longest or 0, longest)
    waiting = QueueEntry.objects.filter(pool__in=pool_ids, guaranteed_since__isnull=False)
    for pool_id, path, since in waiting.values_list("pool", "workload__project__path").annotate(
        Min("guaranteed_since")
    ):
        for scope_id in lineage_of(path):
            of_scope = waits[pool_id, scope_id]
            of_scope.current = max(of_scope.current or 0, (now - since).total_seconds())
    return waits


def cache_guaranteed_waits() -> None:
    """A periodic task. Each sum is computed from attempts alone, and never from the previous sum."""
    now = timezone.now()
    for pool_id in Pool.objects.in_use().values_list("pk", flat=True):
        rows = list(_totals_of(_recent_attempts(now).filter(pool=pool_id)).annotate(last_id=Max("pk")))
        values = {
            "at": now,
            "last_attempt_id": max((last_id for *_, last_id in rows), default=0),
            "totals": {path: [count, total, longest] for _, path, count, total, longest, _ in rows},
        }
        GuaranteedWaitTotals.objects.update_or_create(pool_id=pool_id, defaults=values)


def _past_waits(pool_ids: Collection[int], now: datetime) -> Iterator[tuple[int, str, int, float, float]]:
    """Yields a pool's id and a project's path, with the count, the sum and the maximum of some of its waits."""
    last_ids = dict.fromkeys(pool_ids, 0)
    for cached in GuaranteedWaitTotals.objects.filter(pool__in=pool_ids, at__gt=now - _CACHE_LIFETIME):
        last_ids[cached.pool_id] = cached.last_attempt_id
        for path, (count, total, longest) in cached.totals.items():
            yield cached.pool_id, path, count, total, longest
    is_uncounted = Q(pk__in=[])
    for pool_id, last_id in last_ids.items():
        is_uncounted |= Q(pool=pool_id, pk__gt=last_id)
    yield from _totals_of(_recent_attempts(now).filter(is_uncounted))


def _recent_attempts(now: datetime) -> QuerySet[Attempt]:
    """The condition on the end follows from that on the admission, and lets the database use an index."""
    since = now - WAITS_PERIOD
    had_not_ended = Q(ended_at__gte=since) | Q(ended_at=None)
    return Attempt.objects.filter(had_not_ended, admitted_at__gte=since, guaranteed_wait__isnull=False)


def _totals_of(attempts: QuerySet[Attempt]) -> QuerySet[Attempt, tuple[int, str, int, float, float]]:
    groups = attempts.order_by().values_list("pool", "path")
    return groups.annotate(count=Count("pk"), total=Sum("guaranteed_wait"), longest=Max("guaranteed_wait"))
