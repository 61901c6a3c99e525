"""Asks for scheduling cycles."""

from collections.abc import Iterable

from django.db import connection, transaction

from core.tasks.enqueueing import SCHEDULE, enqueue
from quotas.models import Pool


def enqueue_scheduling(pool_ids: Iterable[int]) -> None:
    """Asks for a scheduler pass, after commit. Until that pass begins, further requests add no message."""
    wanted = sorted(set(pool_ids))

    def wake() -> None:
        for pool_id in wanted:
            if set_cycle_requested(pool_id, True):
                enqueue(SCHEDULE, pool_id)

    if wanted:
        transaction.on_commit(wake, robust=True)


def set_cycle_requested(pool_id: int, is_wanted: bool) -> bool:
    """Returns whether that was a change. In SQL, since every request does this."""
    with connection.cursor() as cursor:
        statement = f"UPDATE {Pool._meta.db_table} SET pass_wanted = %s WHERE id = %s AND pass_wanted = %s"
        cursor.execute(statement, [is_wanted, pool_id, not is_wanted])
        return cursor.rowcount > 0


set_pass_wanted = set_cycle_requested  # MOVED
