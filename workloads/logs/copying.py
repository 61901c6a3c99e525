"""Polls the backend for a worker's new output: for the reconciler, for whoever reads the log, and once at the end.

A poll holds neither the log's lock nor a database connection while it waits for the backend. It takes the lock for
each slice that arrives, and stores the slice only if nobody else has added to the log meanwhile.
"""

import time
from contextlib import suppress
from enum import Enum, auto
from math import inf

from django.utils import timezone

from core.db.connections import release_connection
from core.db.locks import exclusive, exclusive_in_process
from workloads.backends.protocol import LogSlice
from workloads.lifecycle.dispatch import backend_of, plan_of
from workloads.logs import store
from workloads.logs.filing import file_tail
from workloads.models import Attempt, Log

FOLLOWER_WAIT_SECONDS = 30  # for which the last poll waits for a follower that has output which the node has rotated
_FOLLOWED_POLL_SECONDS = 1  # A poll of a followed log is short, since the follower reads the rest.


class _PollResult(Enum):
    COPIED = auto()
    OVERTAKEN = auto()  # Somebody else has stored the same output first.
    GONE = auto()  # The backend no longer has the log.
    ROTATED = auto()  # The node has rotated the log, so only the follower can still read what came before.
    ROTATED_WITH_NEW_OUTPUT = auto()  # The same, and the worker has written since the rotation.


def copy_new_output(attempt: Attempt, worker: int, *, seconds: float) -> bool:
    """Copies new output for about that many seconds, unless another thread is already doing so.

    Returns False if the worker is known to have written output that its follower has yet to save.
    """
    with exclusive_in_process(f"polling {store.lock_name(attempt.pk, worker)}") as held:
        if not held:
            return True
        log = store.log_of(attempt, worker)
        is_followed = _is_followed(log)
        if is_followed:
            seconds = min(seconds, _FOLLOWED_POLL_SECONDS)
        result = _poll(log, attempt, deadline=time.monotonic() + seconds, is_followed=is_followed)
        return result is not _PollResult.ROTATED_WITH_NEW_OUTPUT


def copy_remaining_output(attempt: Attempt, worker: int, *, readable: bool) -> None:
    """Copies the rest of the output, and completes the log. If the backend has lost the rest, a marker says so."""
    follower_deadline = time.monotonic() + FOLLOWER_WAIT_SECONDS

    def awaits_follower(log: Log) -> bool:
        return _is_followed(log) and time.monotonic() < follower_deadline

    while True:
        log = store.log_of(attempt, worker)
        if log.is_complete:
            return
        if not readable:
            _complete(attempt, worker, is_gone=True)
            return
        is_followed = awaits_follower(log)
        result = _poll(log, attempt, deadline=inf, is_followed=is_followed)
        # A follower's stream can outlast a deleted pod by a moment, and so may still deliver the end.
        is_gone = result is _PollResult.GONE and not is_followed
        if result is _PollResult.COPIED or is_gone:
            _complete(attempt, worker, is_gone=is_gone)
            return
        while result is not _PollResult.OVERTAKEN and awaits_follower(log):
            release_connection()
            time.sleep(0.1)
            log.refresh_from_db(fields=["followed_until"])


def _complete(attempt: Attempt, worker: int, *, is_gone: bool) -> None:
    with exclusive(store.lock_name(attempt.pk, worker)):
        log = store.log_of(attempt, worker)
        if not log.is_complete:
            has_run = bool(attempt.started_at or log.size)
            store.complete(log, attempt.key, is_cut_short=is_gone and has_run and not log.has_last_byte)
        with suppress(OSError):  # If the storage is down, the sweep has the tail filed later.
            file_tail(log)


def _is_followed(log: Log) -> bool:
    return log.followed_until is not None and log.followed_until > timezone.now()


def _poll(log: Log, attempt: Attempt, *, deadline: float, is_followed: bool) -> _PollResult:
    """Only a poll without a deadline waits for the log's lock."""
    if log.is_complete:
        return _PollResult.COPIED
    for log_slice in backend_of(attempt.cluster).read_log(plan_of(attempt), log.worker, log.cursor):
        if log_slice.is_gone:
            return _PollResult.GONE
        if log_slice.gap and is_followed:
            return _PollResult.ROTATED_WITH_NEW_OUTPUT if log_slice.data else _PollResult.ROTATED
        if log_slice.data or log_slice.gap or log_slice.is_last != log.has_last_byte:
            updated_log = _append_slice(log, attempt, log_slice, wait=deadline == inf)
            if not updated_log:
                return _PollResult.OVERTAKEN
            log = updated_log
        if time.monotonic() > deadline:
            break
        release_connection()
    return _PollResult.COPIED


def _append_slice(polled_log: Log, attempt: Attempt, log_slice: LogSlice, *, wait: bool) -> Log | None:
    """Returns the updated row. Returns None if somebody else has written since `polled_log` was read, or is writing."""
    with exclusive(store.lock_name(attempt.pk, polled_log.worker), wait=wait) as held:
        if not held:
            return None
        log = store.log_of(attempt, polled_log.worker)
        if log.is_complete or log.bytes_read != polled_log.bytes_read or log.cursor != polled_log.cursor:
            return None
        store.append(log, attempt.key, [log_slice])
        return log
