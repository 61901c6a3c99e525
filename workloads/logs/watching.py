"""Tells whether logs have grown, for all of a process's waiting readers at once, and keeps those logs fresh meanwhile.

A log that the watcher streams is only marked as watched, so quiet work costs the cluster no request. Any other log is
polled from here.
"""

import time
from collections import defaultdict
from collections.abc import Collection
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.utils import timezone

from core.db.sql import fetch_rows, placeholders
from workloads.backends.plans import AttemptPlan
from workloads.lifecycle.dispatch import local_backend, plan_of
from workloads.logs.members import LAUNCHER
from workloads.logs.refreshing import start_poll
from workloads.models import Attempt, Log

WATCHED_FOR = timedelta(seconds=30)
POLL_INTERVAL_SECONDS = 1
MAX_POLLS_AT_ONCE = 20  # The logs that have gone longest without one come first.

# A workload's key, the fields of `_LatestAttempt`, a member, and the fields of `_StoredLog`. It is SQL, since it runs
# three times a second.
_LOGS_SQL = """
    SELECT workload.key, workload.ended_at IS NOT NULL, workload.workers, attempt.key, attempt.launcher_cpu IS NOT NULL,
        attempt.started_at IS NOT NULL AND attempt.ended_at IS NULL AND attempt.lost_since IS NULL AND host.error = '',
        log.worker, log.id, log.size, log.is_complete, log.cursor, log.followed_until > %s, log.watched_until > %s
    FROM workloads_workload workload
    LEFT JOIN workloads_attempt attempt ON attempt.workload_id = workload.id
        AND attempt.number = (SELECT MAX(number) FROM workloads_attempt WHERE workload_id = workload.id)
    LEFT JOIN quotas_cluster host ON host.id = attempt.cluster_id
    LEFT JOIN workloads_log log ON log.attempt_id = attempt.id
    WHERE workload.key IN ({keys})
"""

_LogName = tuple[str, int]  # the attempt's key and the member

_polled_at: dict[_LogName, float] = {}


class _LatestAttempt(NamedTuple):
    has_workload_ended: bool
    workers: int
    key: str  # None before the first attempt
    has_launcher: bool
    is_running: bool  # and its cluster can be asked for its logs


class _StoredLog(NamedTuple):
    pk: int = 0  # 0 if nothing has been copied yet
    size: int = 0
    is_complete: bool = False
    cursor: str = ""
    is_streamed: bool = False
    is_marked: bool = False  # as watched, for a good while yet


class _WatchedLogs(NamedTuple):
    """What one key stands for."""

    attempt: _LatestAttempt
    logs: dict[int, _StoredLog]  # by member

    @property
    def state(self) -> object:
        sizes = [(log.size, bool(log.is_complete)) for log in self.logs.values()]
        return self.attempt.has_workload_ended, self.attempt.key, sizes


def log_key(workload_key: str, worker: str) -> str:
    """Names the log of a workload's latest attempt. `worker` is as a request gives it, and may be empty."""
    return f"{workload_key}/{worker.strip().lower()}"


def read_states(keys: Collection[str]) -> dict[str, object]:
    return {key: watched.state for key, watched in _find(keys).items()}


def watch(keys: Collection[str]) -> dict[str, object]:
    """Like `read_states`, but it also has new output copied, without waiting for that."""
    found = _find(keys)
    growing = {
        (watched.attempt.key, member): log
        for watched in found.values()
        for member, log in watched.logs.items()
        if watched.attempt.is_running and not log.is_complete
    }
    unmarked = [log.pk for log in growing.values() if log.pk and not log.is_marked]
    if unmarked:
        Log.objects.filter(pk__in=unmarked).update(watched_until=timezone.now() + WATCHED_FOR)
    _poll({name: log for name, log in growing.items() if not log.is_streamed})
    return {key: watched.state for key, watched in found.items()}


def _find(keys: Collection[str]) -> dict[str, _WatchedLogs]:
    workload_keys = {key.partition("/")[0] for key in keys}
    now = timezone.now()
    rows = fetch_rows(_LOGS_SQL.format(keys=placeholders(workload_keys)), now, now + WATCHED_FOR / 2, *workload_keys)
    attempts = {}
    stored: dict[str, dict[int, _StoredLog]] = defaultdict(dict)
    for workload_key, *values in rows:
        attempts[workload_key] = _LatestAttempt(*values[: len(_LatestAttempt._fields)])
        member, *log = values[len(_LatestAttempt._fields) :]
        stored[workload_key][member] = _StoredLog(*log)
    found = {}
    for key in keys:
        workload_key, _, worker = key.partition("/")
        if workload_key in attempts:
            members = _members_named(worker, attempts[workload_key])
            logs = {member: stored[workload_key].get(member, _StoredLog()) for member in members}
            found[key] = _WatchedLogs(attempts[workload_key], logs)
    return found


def _members_named(worker: str, attempt: _LatestAttempt) -> range:
    """Refuses nothing: a request that names no member fails in its view, and so gets no version."""
    members = range(attempt.workers + attempt.has_launcher)
    if worker in ("", LAUNCHER):
        return members[-1:] if attempt.has_launcher else members[:1]
    return members[int(worker) :][:1] if worker.isdecimal() and len(worker) < 10 else members


def _poll(logs: dict[_LogName, _StoredLog]) -> None:
    now = time.monotonic()
    for name, polled_at in list(_polled_at.items()):
        if now - polled_at > WATCHED_FOR.total_seconds():
            _polled_at.pop(name, None)
    due = [name for name, log in logs.items() if _is_due(name, log, now)]
    for attempt_key, member in sorted(due, key=lambda name: _polled_at.get(name, 0))[:MAX_POLLS_AT_ONCE]:
        _polled_at[attempt_key, member] = now
        attempt, _ = _attempt_and_plan(attempt_key)
        start_poll(attempt, member, copy_seconds=POLL_INTERVAL_SECONDS)


def _is_due(name: _LogName, log: _StoredLog, now: float) -> bool:
    """A cluster has to be asked, so it is asked now and then. A local process's file is simply looked at."""
    if not settings.LOCAL_BACKEND:
        return now - _polled_at.get(name, 0) >= POLL_INTERVAL_SECONDS
    attempt_key, member = name
    _, plan = _attempt_and_plan(attempt_key)
    return next(local_backend().read_log(plan, member, log.cursor), None) is not None


@lru_cache(maxsize=1024)
def _attempt_and_plan(attempt_key: str) -> tuple[Attempt, AttemptPlan]:
    """Nothing that is needed to read a log changes once an attempt has started."""
    attempt = Attempt.objects.select_related("workload__project", "pool", "cluster").get(key=attempt_key)
    return attempt, plan_of(attempt)
