"""Asks workers to launch and reconcile attempts."""

from collections.abc import Sequence

from django.db import transaction

from core.tasks.enqueueing import DRIVE, LAUNCH, enqueue

_LAUNCHED_TOGETHER = 25


def enqueue_launches(attempt_ids: Sequence[int]) -> None:
    for start in range(0, len(attempt_ids), _LAUNCHED_TOGETHER):
        enqueue(LAUNCH, *attempt_ids[start : start + _LAUNCHED_TOGETHER])


def enqueue_reconcile(attempt_id: int) -> None:
    transaction.on_commit(lambda: enqueue(DRIVE, attempt_id))
