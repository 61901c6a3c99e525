"""Keeps a large pool's snapshot in the worker's memory, from one scheduling cycle to the next.

The database stays the truth. A snapshot is taken out of the cache for a cycle, and put back only once that cycle has
committed. So after a rollback or a crash, the next cycle reads the whole pool.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Min, Q
from django.utils import timezone

from quotas.models import Pool, Window
from workloads.scheduling import journal
from workloads.scheduling.live_snapshot import LiveSnapshot

MIN_SIZE_KEPT = 200  # A smaller pool is read whole for each cycle, which costs about as little as an update.
# Whatever the journal might miss is made good after this long, by a cycle that has nothing else to do if one comes.
_LIFETIME = timedelta(minutes=1)
_MAX_LIFETIME = timedelta(minutes=2)


@dataclass(frozen=True)
class _CachedSnapshot:
    snapshot: LiveSnapshot
    version: int  # of the journal, up to which the snapshot has read
    built_at: datetime
    expires_at: datetime


_cache: dict[int, _CachedSnapshot] = {}  # by pool id


@contextmanager
def current_snapshot(pool: Pool) -> Iterator[LiveSnapshot]:
    """The caller holds the pool's lock, and has advanced the journal's version."""
    cached = _updated_from_cache(pool)
    snapshot = cached.snapshot if cached else LiveSnapshot(pool)
    is_kept = is_large(snapshot)  # A cycle may use the snapshot of a small pool up.
    yield snapshot
    if not is_kept:
        return
    if not cached:
        expires_at = _next_calendar_change(pool, after=snapshot.at, default=snapshot.at + _MAX_LIFETIME)
        cached = _CachedSnapshot(snapshot, journal.latest_version(pool.pk), snapshot.at, expires_at)
    transaction.on_commit(lambda: _cache.update({pool.pk: cached}))


def is_large(snapshot: LiveSnapshot) -> bool:
    return snapshot.size >= MIN_SIZE_KEPT


def _updated_from_cache(pool: Pool) -> _CachedSnapshot | None:
    now = timezone.now()
    for pool_id, other in list(_cache.items()):
        if other.expires_at <= now:
            _cache.pop(pool_id, None)
    cached = _cache.pop(pool.pk, None)
    if not cached or cached.snapshot.pool.created_at != pool.created_at:
        return None
    version = journal.latest_version(pool.pk)
    changes = journal.changes_between(pool.pk, after=cached.version, latest=version)
    if changes is None or (changes.is_empty and now >= cached.built_at + _LIFETIME):
        return None
    if not cached.snapshot.update(pool, changes):
        return None
    return _CachedSnapshot(cached.snapshot, version, cached.built_at, cached.expires_at)


def _next_calendar_change(pool: Pool, *, after: datetime, default: datetime) -> datetime:
    """When a loan, temporary quota or a maintenance window next begins or ends. They change no row when they do."""
    next_start = Min("starts_at", filter=Q(starts_at__gt=after))
    next_end = Min("ends_at")
    moments = [default, *pool.temporary_quotas.active(after).aggregate(next_end).values()]
    for changes in pool.loans.not_over(after), Window.objects.not_over(after).filter(pool__cluster=pool.cluster_id):
        moments += changes.aggregate(start=next_start, end=next_end).values()
    return min(filter(None, moments))
