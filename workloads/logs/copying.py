"""Polls the backend for new output: for the attempt's driver, for whoever reads the log, and once more at the end.

A poll holds neither the log's lock nor a database connection while it waits for the backend. It takes the lock for
each slice that arrives, and stores the slice only if nobody else has added to the log meanwhile.
"""

import time
from contextlib import suppress
from enum import Enum, auto

from django.utils import timezone

from core.db.connections import release_connection
from core.db.locks import exclusive, exclusive_in_process
from workloads.backends.protocol import LogSlice
from workloads.lifecycle.dispatch import backend_of, plan_of
from workloads.logs import store
from workloads.logs.filing import file_tail
from workloads.models import Attempt, Log

FOLLOWER_PATIENCE = 30  # seconds for which the last copy waits for a follower that has output which the node rotated
_SECONDS_WHILE_FOLLOWED = 1  # the follower reads the rest


class _Poll(Enum):
    COPIED = auto()
    OVERTAKEN = auto()  # somebody else has stored the same output first
    GONE = auto()  # the backend no longer has the log
    # The node has rotated the log, and only its follower can still read what came before.
    LEFT_TO_FOLLOWER = auto()
    LEFT_TO_FOLLOWER_WITH_NEWS = auto()  # likewise, and the worker has written since the rotation


def copy_new_output(attempt: Attempt, worker: int, *, seconds: float) -> bool:
    """Copies what is new, for about so long, unless another thread is at it already.

    Returns False if the worker is known to have written output that its follower has yet to save.
    """
    with exclusive_in_process(f"polling {store.lock_name(attempt.pk, worker)}") as held:
        if not held:
            return True
        log = store.log_of(attempt, worker)
        is_followed = _is_followed(log)
        until = time.monotonic() + (min(seconds, _SECONDS_WHILE_FOLLOWED) if is_followed else seconds)
        return _poll(log, attempt, until, is_followed=is_followed) is not _Poll.LEFT_TO_FOLLOWER_WITH_NEWS


def copy_remaining_output(attempt: Attempt, worker: int, *, readable: bool) -> None:
    """Copies the rest and completes the log. If the backend has lost the rest, the log says so."""
    give_up_at = time.monotonic() + FOLLOWER_PATIENCE
    while True:
        log = store.log_of(attempt, worker)
        if log.is_complete:
            return
        is_followed = _is_followed(log) and time.monotonic() < give_up_at
        poll = _poll(log, attempt, float("inf"), is_followed=is_followed) if readable else _Poll.GONE
        # The stream of a deleted pod can outlast the pod by a moment.
        waits_for_stream = poll is _Poll.GONE and readable and is_followed
        if poll in (_Poll.COPIED, _Poll.GONE) and not waits_for_stream:
            _complete(attempt, worker, is_gone=poll is _Poll.GONE)
            return
        while poll is not _Poll.OVERTAKEN and _is_followed(log) and time.monotonic() < give_up_at:
            release_connection()
            time.sleep(0.1)
            log.refresh_from_db(fields=["followed_until"])


def _complete(attempt: Attempt, worker: int, *, is_gone: bool) -> None:
    with exclusive(store.lock_name(attempt.pk, worker)):
        log = store.log_of(attempt, worker)
        if not log.is_complete:
            has_run = bool(attempt.started_at or log.size)
            store.complete(log, attempt.key, has_lost_its_end=is_gone and has_run and not log.has_its_end)
        with suppress(OSError):  # the sweep tries again
            file_tail(log)


def _is_followed(log: Log) -> bool:
    return log.followed_until is not None and log.followed_until > timezone.now()


def _poll(log: Log, attempt: Attempt, until: float, *, is_followed: bool) -> _Poll:
    if log.is_complete:
        return _Poll.COPIED
    for piece in backend_of(attempt.cluster).read_log(plan_of(attempt), log.worker, log.cursor):
        if piece.is_gone:
            return _Poll.GONE
        if piece.gap and is_followed:
            return _Poll.LEFT_TO_FOLLOWER_WITH_NEWS if piece.data else _Poll.LEFT_TO_FOLLOWER
        has_news = piece.data or piece.gap or piece.is_last != log.has_its_end
        if has_news:
            stored = _store(log, attempt, piece, wait=until == float("inf"))
            if not stored:
                return _Poll.OVERTAKEN
            log = stored
        if time.monotonic() > until:
            break
        release_connection()
    return _Poll.COPIED


def _store(read_from: Log, attempt: Attempt, piece: LogSlice, *, wait: bool) -> Log | None:
    """Returns the row as it is then. None if the slice no longer continues the log, or somebody else is writing."""
    with exclusive(store.lock_name(attempt.pk, read_from.worker), wait=wait) as held:
        if not held:
            return None
        log = store.log_of(attempt, read_from.worker)
        if log.is_complete or _position(log) != _position(read_from):
            return None
        store.append(log, attempt.key, [piece])
        return log


def _position(log: Log) -> tuple[int, str]:
    return log.bytes_read, log.cursor
