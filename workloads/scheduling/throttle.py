"""Spaces a busy pool's scheduling cycles out, so that each serves many requests and the worker has time to launch."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

REST_FACTOR = 4  # times the processor time that the last cycle took
MAX_REST_SECONDS = 2
# A short cycle, with its launches, costs about the same for one request as for twenty. So under a lasting load the
# least rest grows by a step with each cycle, up to a limit.
LOAD_REST_STEP_SECONDS = 0.05
MAX_LOAD_REST_SECONDS = 0.5


@dataclass
class _PoolThrottle:
    running: threading.Lock = field(default_factory=threading.Lock)
    waiting: threading.Lock = field(default_factory=threading.Lock)
    rest_until: float = 0
    busy_cycles: int = 0  # how many cycles in a row have found the pool busy

    def is_busy(self) -> bool:
        """A pool becomes busy when cycles overlap, and stays so until a whole rest passes without a request."""
        return self.running.locked() or (self.busy_cycles > 0 and time.monotonic() < self.rest_until)

    def rest_seconds(self, cpu_seconds: float) -> float:
        for_load = min(MAX_LOAD_REST_SECONDS, LOAD_REST_STEP_SECONDS * self.busy_cycles)
        return min(MAX_REST_SECONDS, max(REST_FACTOR * cpu_seconds, for_load))


_throttles: dict[int, _PoolThrottle] = defaultdict(_PoolThrottle)


@contextmanager
def throttled(pool_id: int) -> Iterator[bool]:
    """Yields whether to run a cycle. It rests first only if the pool is busy, so a quiet pool never waits.

    Yields False at once if another thread is already waiting, since that thread's cycle will see all that ours would.
    """
    throttle = _throttles[pool_id]
    if not throttle.waiting.acquire(blocking=False):
        yield False
        return
    is_busy = throttle.is_busy()
    with throttle.running:
        throttle.busy_cycles = throttle.busy_cycles + 1 if is_busy else 0
        if is_busy:
            time.sleep(max(0, throttle.rest_until - time.monotonic()))
        throttle.waiting.release()
        cpu_seconds_before = time.thread_time()
        yield True
        cpu_seconds = time.thread_time() - cpu_seconds_before
        throttle.rest_until = time.monotonic() + throttle.rest_seconds(cpu_seconds)
