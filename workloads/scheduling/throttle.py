"""Spaces a busy pool's scheduling cycles out, so that each serves many requests and the worker has time to launch."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

REST_FACTOR = 4  # times the processor time that the last cycle took
MAX_REST_SECONDS = 2


@dataclass
class _PoolThrottle:
    running: threading.Lock = field(default_factory=threading.Lock)
    waiting: threading.Lock = field(default_factory=threading.Lock)
    rest_until: float = 0


_throttles: dict[int, _PoolThrottle] = defaultdict(_PoolThrottle)


@contextmanager
def throttled(pool_id: int) -> Iterator[bool]:
    """Yields whether to run a cycle. It rests first only if the previous cycle still runs, so a quiet pool never waits.

    Yields False at once if another thread is already waiting, since that thread's cycle will see all that ours would.
    """
    throttle = _throttles[pool_id]
    if not throttle.waiting.acquire(blocking=False):
        yield False
        return
    is_busy = throttle.running.locked()
    with throttle.running:
        if is_busy:
            time.sleep(max(0, throttle.rest_until - time.monotonic()))
        throttle.waiting.release()
        cpu_seconds_before = time.thread_time()
        yield True
        cpu_seconds = time.thread_time() - cpu_seconds_before
        throttle.rest_until = time.monotonic() + min(MAX_REST_SECONDS, REST_FACTOR * cpu_seconds)
