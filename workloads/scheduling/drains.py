"""What a drain means for an attempt that runs."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from django.conf import settings

from quotas.models import Window
from workloads.models import Attempt


def stop_time(attempt: Attempt, window: Window) -> datetime:
    """Its grace period, and the time for storing its files, are over when the window begins."""
    return window.starts_at - timedelta(seconds=attempt.grace_period + settings.UPLOAD_TIMEOUT)


def is_stopped_by(attempt: Attempt, window: Window) -> bool:
    if not window.drain or attempt.cluster_id != window.pool.cluster_id:
        return False
    ends_before = attempt.deadline and attempt.deadline <= stop_time(attempt, window)
    return window.covers(attempt.pool_id, attempt.nodes) and not ends_before


def first_drain(attempt: Attempt, windows: Iterable[Window]) -> Window | None:
    return next((window for window in windows if is_stopped_by(attempt, window)), None)


def drain_notice(window: Window) -> str:
    return f"{window.sentence} If this still runs then, it is stopped and queued again, and spends no restart."
