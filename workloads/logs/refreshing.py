"""Polls a log for those who read it. Readers of one log share one poll, and need not wait for it to end."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from django.utils import timezone

from core.db.connections import release_connection
from core.tasks.periodic import borrowed_connection
from workloads.backends.protocol import BackendError
from workloads.logs.copying import copy_new_output
from workloads.models import Attempt

_MAX_CONCURRENT_POLLS = 256  # The executor starts a thread only while all its others are waiting for a cluster.

_executor = ThreadPoolExecutor(_MAX_CONCURRENT_POLLS, thread_name_prefix="log poll")
_polls: dict[tuple[int, int], Future[None]] = {}  # by attempt and worker
_polls_mutex = threading.Lock()


def refresh(attempt: Attempt, worker: int, *, copy_seconds: float, wait_seconds: float) -> bool:
    """Starts or joins a poll that copies for about `copy_seconds`. Returns whether it ended within `wait_seconds`."""
    if _is_kept_fresh(attempt, worker):
        return True
    release_connection()
    poll = start_poll(attempt, worker, copy_seconds=copy_seconds)
    if not wait([poll], wait_seconds).done:
        return False
    poll.result()
    return True


def start_poll(attempt: Attempt, worker: int, *, copy_seconds: float) -> Future[None]:
    """Returns the poll that is under way, if there is one."""
    with _polls_mutex:
        poll = _polls.get((attempt.pk, worker))
        if not poll:
            poll = _executor.submit(_poll, attempt, worker, copy_seconds)
            _polls[attempt.pk, worker] = poll
        return poll


def _is_kept_fresh(attempt: Attempt, worker: int) -> bool:
    """The watcher saves the stream of a watched log every second."""
    now = timezone.now()
    return attempt.logs.filter(worker=worker, followed_until__gt=now, watched_until__gt=now).exists()


def _poll(attempt: Attempt, worker: int, seconds: float) -> None:
    try:
        with suppress(BackendError, OSError), borrowed_connection():  # What has been copied can still be read.
            copy_new_output(attempt, worker, seconds=seconds)
    finally:
        with _polls_mutex:
            del _polls[attempt.pk, worker]
