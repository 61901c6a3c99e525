"""Messages that wake workers. The database holds the intent, so a lost message costs only the wait for the sweep."""

import logging
import time
from collections.abc import Iterable

from celery import current_app
from django.db import transaction

from quotas.models import Pool

SCHEDULE = "turnwell.schedule"
DRIVE = "turnwell.drive"
SETTLE = "turnwell.settle"

logger = logging.getLogger(__name__)

_BROKER_REST = 2  # seconds without trying after a failure, so that a dead broker does not slow every request
_failed_at = float("-inf")


def send(task: str, row_id: int) -> None:
    global _failed_at
    if time.monotonic() - _failed_at < _BROKER_REST:
        return
    try:
        current_app.send_task(task, args=[row_id], retry=False)
    except Exception as error:
        _failed_at = time.monotonic()
        logger.warning("The broker took no message, so the sweep will pick this up: %s", error)


def wake_pools(pool_ids: Iterable[int]) -> None:
    """Asks for a scheduler pass, after commit. Until that pass begins, further requests add no message."""
    wanted = sorted(set(pool_ids))

    def wake() -> None:
        for pool_id in wanted:
            if Pool.objects.filter(pk=pool_id, pass_wanted=False).update(pass_wanted=True):
                send(SCHEDULE, pool_id)

    transaction.on_commit(wake, robust=True)


def wake_attempt(attempt_id: int) -> None:
    transaction.on_commit(lambda: send(DRIVE, attempt_id))
