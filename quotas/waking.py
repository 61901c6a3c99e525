"""Messages that wake workers. The database holds the intent, so a lost message costs only the wait for the sweep."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from celery import current_app
from django.db import connection, transaction

from quotas.backlog import backlog_of, reserve
from quotas.models import Pool

SCHEDULE = "turnwell.schedule"
LAUNCH = "turnwell.launch"
DRIVE = "turnwell.drive"
SETTLE = "turnwell.settle"
FILE_LOGS = "turnwell.file_logs"

SCHEDULING_QUEUE = "turnwell.scheduling"

logger = logging.getLogger(__name__)

_LAUNCHED_TOGETHER = 25
_BROKER_REST = 2  # seconds without trying after a failure, so that a dead broker does not slow every request
_RESEND_AFTER = 0.25  # seconds
_failed_at = float("-inf")
_to_resend: set[tuple[str, int]] = set()
_resending = threading.Lock()


def queue_names() -> tuple[str, str]:
    return SCHEDULING_QUEUE, current_app.conf.task_default_queue


def queue_of(task: str) -> str:
    return SCHEDULING_QUEUE if task == SCHEDULE else current_app.conf.task_default_queue


def send(task: str, *row_ids: int) -> None:
    """Leaves out the rows for which such a message still waits, so a backlog never outgrows the rows that are due."""
    if time.monotonic() - _failed_at < _BROKER_REST:
        return
    queue = queue_of(task)
    with _broker_failures(), current_app.producer_or_acquire() as producer:
        fresh = reserve(backlog_of(producer.channel, queue), task, row_ids)
        if fresh:
            current_app.send_task(task, args=fresh, queue=queue, producer=producer, retry=False)


def send_again_shortly(task: str, row_id: int) -> None:
    """For a wake-up that found its row's lock taken. The holder may have read the row before the change."""

    def resend() -> None:
        with _resending:
            _to_resend.discard((task, row_id))
        send(task, row_id)

    with _resending:
        if (task, row_id) in _to_resend:
            return
        _to_resend.add((task, row_id))
    timer = threading.Timer(_RESEND_AFTER, resend)
    timer.daemon = True
    timer.start()


def note_begun(task: str, row_ids: Sequence[int]) -> None:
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


def wake_pools(pool_ids: Iterable[int]) -> None:
    """Asks for a scheduler pass, after commit. Until that pass begins, further requests add no message."""
    wanted = sorted(set(pool_ids))

    def wake() -> None:
        for pool_id in wanted:
            if set_pass_wanted(pool_id, True):
                send(SCHEDULE, pool_id)

    if wanted:
        transaction.on_commit(wake, robust=True)


def set_pass_wanted(pool_id: int, is_wanted: bool) -> bool:
    """Returns whether that was a change. In SQL, since every request does this."""
    with connection.cursor() as cursor:
        statement = f"UPDATE {Pool._meta.db_table} SET pass_wanted = %s WHERE id = %s AND pass_wanted = %s"
        cursor.execute(statement, [is_wanted, pool_id, not is_wanted])
        return cursor.rowcount > 0


def send_launches(attempt_ids: Sequence[int]) -> None:
    for start in range(0, len(attempt_ids), _LAUNCHED_TOGETHER):
        send(LAUNCH, *attempt_ids[start : start + _LAUNCHED_TOGETHER])


def wake_attempt(attempt_id: int) -> None:
    transaction.on_commit(lambda: send(DRIVE, attempt_id))
