"""Periodic tasks, and the thread that runs one of them at its interval."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import connection

from core.db.connections import release_connection

STANDBY_SECONDS = 0.5  # between a standby's tries to become the leader

logger = logging.getLogger(__name__)


class PeriodicTask(NamedTuple):
    label: str  # Public: metrics and health checks name the task by it, so it stays when the function is renamed.
    function: Callable[[], object]
    interval_seconds: float


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Returns the thread's connection to the pool after the block, so that threads that mostly wait share a few.

    After an error the connection may be broken, so it is closed even on SQLite, which has no pool.
    """
    try:
        yield
    except Exception:
        connection.close()
        raise
    release_connection()


class PeriodicThread(threading.Thread):
    """Runs one task whenever `may_run` allows it, until `stopping` is set. A failed run is logged and counted."""

    def __init__(
        self, task: PeriodicTask, stopping: threading.Event, may_run: Callable[[], bool] = lambda: True
    ) -> None:
        super().__init__(name=task.label, daemon=True)
        self.task = task
        self.stopping = stopping
        self.may_run = may_run
        # When the current run began or last completed a query, by the monotonic clock. None between runs.
        self.progressed_at: float | None = None
        self.succeeded_at = 0.0  # a Unix timestamp
        self.last_run_seconds = 0.0
        self.failures = 0

    def run(self) -> None:
        with connection.execute_wrapper(self._record_progress):
            while not self.stopping.is_set():
                if self.may_run():
                    self._run_task()
                    self.stopping.wait(self.task.interval_seconds)
                else:
                    self.stopping.wait(STANDBY_SECONDS)
        connection.close()

    def _run_task(self) -> None:
        started_at = time.monotonic()
        self.progressed_at = started_at
        try:
            with borrowed_connection():
                self.task.function()
            self.succeeded_at = time.time()
        except Exception:
            self.failures += 1
            logger.exception("%s failed, and is tried again.", self.name)
        self.last_run_seconds = time.monotonic() - started_at
        self.progressed_at = None

    def _record_progress(self, execute: Callable[..., object], *query: object) -> object:
        result = execute(*query)
        self.progressed_at = time.monotonic()
        return result
