"""Messages that wake workers. The database holds the intent, so a lost message costs only the wait for the sweep."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from celery import current_app

from core.tasks.backlog import backlog_of, reserve

SCHEDULE = "turnwell.schedule"
LAUNCH = "turnwell.launch"
RECONCILE_ATTEMPT = "turnwell.drive"
RECONCILE_DATA_SOURCE = "turnwell.settle"
FILE_LOGS = "turnwell.file_logs"

SCHEDULING_QUEUE = "turnwell.scheduling"

logger = logging.getLogger(__name__)

_BROKER_REST = 2  # seconds without trying after a failure, so that a dead broker does not slow every request
_RESEND_AFTER = 0.25  # seconds
_failed_at = float("-inf")
_to_resend: set[tuple[str, int]] = set()
_resending = threading.Lock()


def queue_names() -> tuple[str, str]:
    return SCHEDULING_QUEUE, current_app.conf.task_default_queue


def queue_of(task: str) -> str:
    return SCHEDULING_QUEUE if task == SCHEDULE else current_app.conf.task_default_queue


def enqueue(task: str, *row_ids: int) -> None:
    """Leaves out the rows for which such a message still waits, so a backlog never outgrows the rows that are due."""
    if time.monotonic() - _failed_at < _BROKER_REST:
        return
    queue = queue_of(task)
    with _broker_failures(), current_app.producer_or_acquire() as producer:
        fresh = reserve(backlog_of(producer.channel, queue), task, row_ids)
        if fresh:
            current_app.send_task(task, args=fresh, queue=queue, producer=producer, retry=False)


def enqueue_again_shortly(task: str, row_id: int) -> None:
    """For a wake-up that found its row's lock taken. The holder may have read the row before the change."""

    def resend() -> None:
        with _resending:
            _to_resend.discard((task, row_id))
        enqueue(task, row_id)

    with _resending:
        if (task, row_id) in _to_resend:
            return
        _to_resend.add((task, row_id))
    timer = threading.Timer(_RESEND_AFTER, resend)
    timer.daemon = True
    timer.start()


def mark_started(task: str, row_ids: Sequence[int]) -> None:
    """A worker calls this before the task reads anything, so that whatever the task misses is sent again."""
    with _broker_failures(), current_app.producer_or_acquire() as producer:
        backlog_of(producer.channel, queue_of(task)).forget(task, row_ids)


@contextmanager
def _broker_failures() -> Iterator[None]:
    global _failed_at
    try:
        yield
    except Exception as error:
        _failed_at = time.monotonic()
        logger.warning("The broker took no message, so the sweep will pick this up: %s", error)


DRIVE = RECONCILE_ATTEMPT  # MOVED

SETTLE = RECONCILE_DATA_SOURCE  # MOVED
