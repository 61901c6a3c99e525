"""Enqueues scheduling cycles, with at most one message waiting for a pool."""

from collections.abc import Iterable

from django.db import connection, transaction

from core.tasks.enqueueing import SCHEDULE, enqueue
from quotas.models import Pool


def enqueue_scheduling(pool_ids: Iterable[int]) -> None:
    """Enqueues a cycle for every pool, after commit. Until that cycle begins, further calls add no message."""
    sorted_ids = sorted(set(pool_ids))

    def enqueue_cycles() -> None:
        for pool_id in sorted_ids:
            if set_cycle_requested(pool_id, is_requested=True):
                enqueue(SCHEDULE, pool_id)

    if sorted_ids:
        transaction.on_commit(enqueue_cycles, robust=True)


def set_cycle_requested(pool_id: int, is_requested: bool) -> bool:
    """Returns whether that changed the flag. This is plain SQL for speed, since every submission runs it."""
    with connection.cursor() as cursor:
        statement = f"UPDATE {Pool._meta.db_table} SET needs_cycle = %s WHERE id = %s AND needs_cycle = %s"
        cursor.execute(statement, [is_requested, pool_id, not is_requested])
        return cursor.rowcount > 0
