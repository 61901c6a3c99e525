"""Enqueues Celery tasks by name. The database holds the intent, so a lost message only costs a wait for the sweep."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from celery import current_app

from core.tasks.backlog import backlog_of, reserve

# During an upgrade, workers of two releases share the broker, so a task's name never changes.
SCHEDULE = "turnwell.schedule"
RECORD_QUEUE_STATUS = "turnwell.queue_status"
LAUNCH = "turnwell.launch"
RECONCILE_ATTEMPT = "turnwell.drive"
RECONCILE_ARRAY = "turnwell.reconcile_array"
RECONCILE_DATA_SOURCE = "turnwell.settle"
FILE_LOGS = "turnwell.file_logs"
ERASE_UPLOAD = "turnwell.erase_upload"
RELEASE_SHARED_GPUS = "turnwell.release_shared_gpus"

SCHEDULING_QUEUE = "turnwell.scheduling"

logger = logging.getLogger(__name__)

_BROKER_BACKOFF_SECONDS = 2  # without trying after a failure, so that a dead broker does not slow every request
_RETRY_DELAY_SECONDS = 0.25
_failed_at = float("-inf")
_pending_retries: set[tuple[str, int]] = set()
_retries_mutex = threading.Lock()


def queue_names() -> tuple[str, str]:
    return SCHEDULING_QUEUE, current_app.conf.task_default_queue


def queue_of(task: str) -> str:
    return SCHEDULING_QUEUE if task == SCHEDULE else current_app.conf.task_default_queue


def enqueue(task: str, *row_ids: int) -> None:
    """Leaves out the rows for which this task is already waiting, so a backlog never outgrows the rows that are due."""
    if time.monotonic() - _failed_at < _BROKER_BACKOFF_SECONDS:
        return
    queue = queue_of(task)
    with _tolerating_broker_errors(), current_app.producer_or_acquire() as producer:
        reserved = reserve(backlog_of(producer.channel, queue), task, row_ids)
        if reserved:
            current_app.send_task(task, args=reserved, queue=queue, producer=producer, retry=False)


def enqueue_again_shortly(task: str, row_id: int) -> None:
    """For a task that found its row's lock taken. The lock's holder may have read the row before it last changed."""

    def retry() -> None:
        with _retries_mutex:
            _pending_retries.discard((task, row_id))
        enqueue(task, row_id)

    with _retries_mutex:
        if (task, row_id) in _pending_retries:
            return
        _pending_retries.add((task, row_id))
    timer = threading.Timer(_RETRY_DELAY_SECONDS, retry)
    timer.daemon = True
    timer.start()


def mark_started(task: str, row_ids: Sequence[int]) -> None:
    """A worker calls this before the task reads anything, so that a change which the task misses is enqueued anew."""
    with _tolerating_broker_errors(), current_app.producer_or_acquire() as producer:
        backlog_of(producer.channel, queue_of(task)).remove(task, row_ids)


@contextmanager
def _tolerating_broker_errors() -> Iterator[None]:
    global _failed_at
    try:
        yield
    except Exception as error:
        _failed_at = time.monotonic()
        logger.warning("The broker took no message, so the sweep will pick this up: %s", error)
