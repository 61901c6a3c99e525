"""Tells a pool's scheduler what has changed, and enqueues its cycles, with at most one message waiting for a pool."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from django.db import transaction

from core.db.sql import append_instances, fetch_rows
from core.tasks.enqueueing import SCHEDULE, enqueue
from quotas.models import Pool, PoolChange

_MAX_CHANGES_NAMED = 5000  # at once. It is quicker to read a whole pool again than that many workloads one by one.


class Change(NamedTuple):
    """A `PoolChange`. One that names neither a workload nor a node has the whole pool read again."""

    pool_id: int
    workload_id: int | None = None
    node_name: str = ""


def enqueue_scheduling(pool_ids: Iterable[int], *, workload_id: int | None = None) -> None:
    """Records a change to these pools, and enqueues their cycles. Name the workload if nothing else has changed."""
    pool_ids = set(pool_ids)
    record_changes({Change(pool_id, workload_id) for pool_id in pool_ids})
    request_cycles(pool_ids)


def record_changes(changes: Collection[Change]) -> None:
    """Call this in the transaction that makes the changes, or after it."""
    if len(changes) > _MAX_CHANGES_NAMED:
        changes = {Change(change.pool_id) for change in changes}
    append_instances([PoolChange(**change._asdict()) for change in changes])


def request_cycles(pool_ids: Iterable[int]) -> None:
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
    statement = f"UPDATE {Pool._meta.db_table} SET needs_cycle = %s WHERE id = %s AND needs_cycle = %s RETURNING id"
    return bool(fetch_rows(statement, is_requested, pool_id, not is_requested))
