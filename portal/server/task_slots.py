"""The bookkeeping that both of a worker's thread pools share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from portal.monitoring import metrics


class RunningTask(NamedTuple):
    name: str
    started_at: float  # on the monotonic clock


class TaskSlots:
    """A consumer waits here for a free thread before it reads on, so a backlog stays in the broker for any worker."""

    def __init__(self, threads: int) -> None:
        self.running: dict[int, RunningTask] = {}  # by thread
        self._free = threading.Semaphore(threads)

    def reserve(self) -> None:
        self._free.acquire()

    @contextmanager
    def run_reserved(self, task_name: str, *, is_timed: bool = True) -> Iterator[None]:
        task = RunningTask(task_name, time.monotonic())
        self.running[threading.get_ident()] = task
        try:
            yield
        finally:
            del self.running[threading.get_ident()]
            self._free.release()
            if is_timed:
                metrics.TASKS.labels(task_name).observe(time.monotonic() - task.started_at)
