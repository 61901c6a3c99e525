"""Keeps a stream of requests from having a worker do nothing but passes, each for one or two of them."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

REST = 4  # times the processor time that the last pass took
LONGEST_REST = 2  # seconds


@dataclass
class _Pace:
    turn: threading.Lock = field(default_factory=threading.Lock)
    next_in_line: threading.Lock = field(default_factory=threading.Lock)
    rests_until: float = 0


_paces: dict[int, _Pace] = defaultdict(_Pace)


@contextmanager
def throttled(pool_id: int) -> Iterator[bool]:
    """Waits only where a pass is asked for while the one before still runs, so never in a pool at rest.

    Yields False at once if another thread waits already, since that one's pass will see all that this one would.
    """
    pace = _paces[pool_id]
    if not pace.next_in_line.acquire(blocking=False):
        yield False
        return
    is_busy = pace.turn.locked()
    with pace.turn:
        if is_busy:
            time.sleep(max(0, pace.rests_until - time.monotonic()))
        pace.next_in_line.release()
        began = time.thread_time()
        yield True
        pace.rests_until = time.monotonic() + min(LONGEST_REST, REST * (time.thread_time() - began))
