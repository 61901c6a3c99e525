"""How long to wait before calling a failing endpoint again, and when to give up.

A single delivery has a schedule of its own: `RETRY_DELAYS_SECONDS` in `deliveries.py`.
"""

from datetime import timedelta

from core.outbound.http_client import PostResult

GIVE_UP_AFTER = timedelta(days=3)
FIRST_BACKOFF_SECONDS = 2
MAX_BACKOFF_SECONDS = 300


def endpoint_backoff(failures: int, result: PostResult) -> timedelta:
    """Doubles with every consecutive failure, and is never shorter than the response's Retry-After."""
    seconds = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 20), MAX_BACKOFF_SECONDS)
    return timedelta(seconds=max(result.retry_after_seconds, seconds))
