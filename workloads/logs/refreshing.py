"""Polls a log for those who read it. Readers of one log share one poll, and need not wait for its end."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from core.db.connections import release_connection
from core.tasks.periodic import borrowed_connection
from workloads.backends.protocol import BackendError
from workloads.logs.copying import copy_new_output
from workloads.models import Attempt

_MOST_POLLS = 256  # at once. A thread is started only while all the others wait for a cluster

_threads = ThreadPoolExecutor(_MOST_POLLS, "log poll")
_polls: dict[tuple[int, int], Future[None]] = {}  # by attempt and worker
_guard = threading.Lock()


def refresh(attempt: Attempt, worker: int, *, seconds: float, patience: float) -> bool:
    """Copies for about so many `seconds`. Returns False if the poll is still under way after `patience`."""
    release_connection()
    with _guard:
        poll = _polls.get((attempt.pk, worker))
        if not poll:
            poll = _threads.submit(_poll, attempt, worker, seconds)
            _polls[attempt.pk, worker] = poll
    if not wait([poll], patience).done:
        return False
    poll.result()
    return True


def _poll(attempt: Attempt, worker: int, seconds: float) -> None:
    try:
        with suppress(BackendError, OSError), borrowed_connection():  # what has been copied can still be read
            copy_new_output(attempt, worker, seconds=seconds)
    finally:
        with _guard:
            del _polls[attempt.pk, worker]
