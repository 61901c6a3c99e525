"""Threads that wait for receivers, so that Celery's few never do. They end with their process, at any point."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import connection

logger = logging.getLogger(__name__)

_connections = threading.BoundedSemaphore(3)


@contextmanager
def database() -> Iterator[None]:
    """All crews together take few of the process's connections, and hold none while they call."""
    with _connections:
        try:
            yield
        finally:
            connection.close()


class DeliveryPool:
    """Runs `job` for each row's id, on up to `size` threads. A job that returns true joins the line again."""

    def __init__(self, name: str, job: Callable[[int], bool], size: int) -> None:
        self.name, self.job, self.size = name, job, size
        self.line: dict[int, None] = {}
        self.at_work = 0
        self.lock = threading.Lock()

    def add(self, row_id: int) -> None:
        with self.lock:
            self.line[row_id] = None
            if self.at_work < self.size:
                threading.Thread(target=self._work, name=self.name, daemon=True).start()
                self.at_work += 1

    def _work(self) -> None:
        while (row_id := self._next()) is not None:
            try:
                if self.job(row_id):
                    with self.lock:
                        self.line[row_id] = None
            except Exception:
                logger.exception("Sending to %s %s failed, and is tried again.", self.name, row_id)

    def _next(self) -> int | None:
        with self.lock:
            if (row_id := next(iter(self.line), None)) is None:
                self.at_work -= 1
            else:
                del self.line[row_id]
            return row_id
