"""Tells whether logs have grown, for all of a process's waiting readers at once, and keeps those logs fresh meanwhile.

A log that the watcher streams is only marked as watched, so quiet work costs the cluster no request. Any other log is
polled from here.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.db.models import OuterRef, Subquery
from django.utils import timezone

from workloads.backends.plans import AttemptPlan
from workloads.lifecycle.dispatch import local_backend, plan_of
from workloads.logs.members import LAUNCHER
from workloads.logs.refreshing import start_poll
from workloads.models import Attempt, Log, Workload

WATCHED_FOR = timedelta(seconds=30)
POLL_INTERVAL_SECONDS = 1
MAX_POLLS_AT_ONCE = 20  # The logs that have gone longest without one come first.

_polled_at: dict[tuple[str, int], float] = {}  # by the attempt's key and the member


class _StoredLog(NamedTuple):
    pk: int = 0  # 0 if nothing has been copied yet
    size: int = 0
    is_complete: bool = False
    cursor: str = ""
    followed_until: datetime | None = None
    watched_until: datetime | None = None


class _WatchedLogs(NamedTuple):
    """What one key stands for."""

    has_ended: bool
    attempt_key: str | None  # of the latest attempt
    logs: dict[int, _StoredLog]  # by member

    @property
    def state(self) -> object:
        return self.has_ended, self.attempt_key, [(log.size, log.is_complete) for log in self.logs.values()]


def log_key(workload_key: str, worker: str) -> str:
    """Names the log of a workload's latest attempt. `worker` is as a request gives it, and may be empty."""
    return f"{workload_key}/{worker.strip().lower()}"


def read_states(keys: Collection[str]) -> dict[str, object]:
    return {key: watched.state for key, watched in _find(keys).items()}


def watch(keys: Collection[str]) -> dict[str, object]:
    """Like `read_states`, but it also has new output copied, without waiting for that."""
    found = _find(keys)
    growing = {
        (watched.attempt_key, member): log
        for watched in found.values()
        for member, log in watched.logs.items()
        if watched.attempt_key and not watched.has_ended and not log.is_complete
    }
    now = timezone.now()
    unmarked = [log.pk for log in growing.values() if log.pk and (log.watched_until or now) < now + WATCHED_FOR / 2]
    if unmarked:
        Log.objects.filter(pk__in=unmarked).update(watched_until=now + WATCHED_FOR)
    _poll({key: log for key, log in growing.items() if (log.followed_until or now) <= now})
    return {key: watched.state for key, watched in found.items()}


def _find(keys: Collection[str]) -> dict[str, _WatchedLogs]:
    latest = Subquery(Attempt.objects.filter(workload=OuterRef("pk")).order_by("-number").values("key")[:1])
    rows = Workload.objects.filter(key__in={key.partition("/")[0] for key in keys})
    workloads = {key: values for key, *values in rows.values_list("key", "workers", "launcher", "ended_at", latest)}
    stored: dict[str, dict[int, _StoredLog]] = defaultdict(dict)
    logs = Log.objects.filter(attempt__key__in=[attempt_key for *_, attempt_key in workloads.values() if attempt_key])
    for attempt_key, member, *values in logs.values_list("attempt__key", "worker", *_StoredLog._fields):
        stored[attempt_key][member] = _StoredLog(*values)
    found = {}
    for key in keys:
        workload_key, _, worker = key.partition("/")
        if workload_key in workloads:
            workers, launcher, ended_at, attempt_key = workloads[workload_key]
            members = _members_named(worker, workers, has_launcher=bool(launcher))
            by_member = {member: stored[attempt_key].get(member, _StoredLog()) for member in members}
            found[key] = _WatchedLogs(bool(ended_at), attempt_key, by_member)
    return found


def _members_named(worker: str, workers: int, *, has_launcher: bool) -> range:
    """Refuses nothing: a request that names no member fails in its view, and so gets no version."""
    members = range(workers + has_launcher)
    if worker in ("", LAUNCHER):
        return members[-1:] if has_launcher else members[:1]
    return members[int(worker) :][:1] if worker.isdecimal() and len(worker) < 10 else members


def _poll(logs: dict[tuple[str, int], _StoredLog]) -> None:
    now = time.monotonic()
    for log, polled_at in list(_polled_at.items()):
        if now - polled_at > WATCHED_FOR.total_seconds():
            _polled_at.pop(log, None)
    due = sorted(_with_possible_output(logs, now), key=lambda log: _polled_at.get(log, 0))
    for attempt_key, member in due[:MAX_POLLS_AT_ONCE]:
        _polled_at[attempt_key, member] = now
        start_poll(_attempt_and_plan(attempt_key)[0], member, copy_seconds=POLL_INTERVAL_SECONDS)


def _with_possible_output(logs: dict[tuple[str, int], _StoredLog], now: float) -> Iterator[tuple[str, int]]:
    """A cluster has to be asked, so it is asked now and then. A local process's file is simply looked at."""
    if not logs:
        return
    running = Attempt.objects.filter(started_at__isnull=False, ended_at=None, lost_since=None, cluster__error="")
    running_keys = set(running.filter(key__in={attempt_key for attempt_key, _ in logs}).values_list("key", flat=True))
    for (attempt_key, member), log in logs.items():
        if attempt_key not in running_keys:
            continue
        if settings.LOCAL_BACKEND:
            if next(local_backend().read_log(_attempt_and_plan(attempt_key)[1], member, log.cursor), None):
                yield attempt_key, member
        elif now - _polled_at.get((attempt_key, member), 0) >= POLL_INTERVAL_SECONDS:
            yield attempt_key, member


@lru_cache(maxsize=1024)
def _attempt_and_plan(attempt_key: str) -> tuple[Attempt, AttemptPlan]:
    """Nothing that is needed to read a log changes once an attempt has started."""
    attempt = Attempt.objects.select_related("workload__project", "pool", "cluster").get(key=attempt_key)
    return attempt, plan_of(attempt)
