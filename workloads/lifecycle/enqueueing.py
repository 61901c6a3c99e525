"""Enqueues the Celery tasks that launch and reconcile attempts."""

from collections.abc import Sequence

from django.db import transaction

from core.tasks.enqueueing import LAUNCH, RECONCILE_ATTEMPT, enqueue

_LAUNCH_BATCH_SIZE = 25


def enqueue_launches(attempt_ids: Sequence[int]) -> None:
    """Enqueues at once, so call this after the transaction that made the attempts has committed."""
    for start in range(0, len(attempt_ids), _LAUNCH_BATCH_SIZE):
        enqueue(LAUNCH, *attempt_ids[start : start + _LAUNCH_BATCH_SIZE])


def enqueue_reconcile(attempt_id: int) -> None:
    transaction.on_commit(lambda: enqueue(RECONCILE_ATTEMPT, attempt_id))
