"""A job that a thread of its own does again and again."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connection

from core.db.connections import release_connection

STANDBY_SECONDS = 0.5  # between a standby's tries to take the lead

logger = logging.getLogger(__name__)


@contextmanager
def borrowed_connection() -> Iterator[None]:
    """Threads that mostly wait share a few connections. SQLite has no pool to give one back to."""
    try:
        yield
    except Exception:
        connection.close()
        raise
    release_connection()


class PeriodicTask(threading.Thread):
    def __init__(
        self,
        job: Callable[[], object],
        seconds: float,
        stopping: threading.Event,
        may_run: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__(name=job.__name__, daemon=True)
        self.job, self.seconds, self.stopping, self.may_run = job, seconds, stopping, may_run
        self.moved_at: float | None = None  # in a run: when it began, or last had an answer from the database
        self.succeeded_at = 0.0  # in seconds since 1970
        self.took = 0.0
        self.failures = 0

    def run(self) -> None:
        with connection.execute_wrapper(self._note_query):
            while not self.stopping.is_set():
                if is_due := self.may_run():
                    self._run_once()
                self.stopping.wait(self.seconds if is_due else STANDBY_SECONDS)
        connection.close()

    def _run_once(self) -> None:
        began = self.moved_at = time.monotonic()
        try:
            with borrowed_connection():
                self.job()
            self.succeeded_at = time.time()
        except Exception:
            self.failures += 1
            logger.exception("%s failed, and is tried again.", self.name)
        self.took, self.moved_at = time.monotonic() - began, None

    def _note_query(self, execute: Callable[..., Any], *query: Any) -> Any:
        result = execute(*query)
        self.moved_at = time.monotonic()
        return result
