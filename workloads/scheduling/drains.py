"""Whether and when a maintenance window that drains its nodes stops a running attempt."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.conf import settings

from quotas.models import Window
from workloads.models import Attempt


def stop_time(attempt: Attempt, window: Window) -> datetime:
    """Early enough that the attempt's grace period, and its time for uploads, are over when the window begins."""
    return window.starts_at - timedelta(seconds=attempt.grace_period + settings.UPLOAD_TIMEOUT)


def is_stopped_by(attempt: Attempt, window: Window) -> bool:
    if not window.drain or attempt.cluster_id != window.pool.cluster_id:
        return False
    ends_in_time = attempt.deadline and attempt.deadline <= stop_time(attempt, window)
    return window.covers(attempt.pool_id, attempt.nodes) and not ends_in_time


def first_drain(attempt: Attempt, windows: Iterable[Window]) -> Window | None:
    return next((window for window in windows if is_stopped_by(attempt, window)), None)


def drain_notice(window: Window) -> str:
    return f"{window.description} If this still runs then, it is stopped and queued again, and spends no restart."
