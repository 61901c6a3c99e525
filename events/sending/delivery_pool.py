"""Threads that wait for slow endpoints, so that Celery's few threads never do.

They are daemon threads, which end with their process at any point. The endpoint's lease makes that safe.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import connection

logger = logging.getLogger(__name__)

_connection_slots = threading.BoundedSemaphore(3)


@contextmanager
def database_connection() -> Iterator[None]:
    """Limits all pools together to a few database connections. Leave this block before calling an endpoint."""
    with _connection_slots:
        try:
            yield
        finally:
            connection.close()


class DeliveryPool:
    """Calls `send` with the id of every queued endpoint. If that returns True, the endpoint rejoins the queue."""

    def __init__(self, name: str, send: Callable[[int], bool], max_threads: int) -> None:
        self._name = name
        self._send = send
        self._max_threads = max_threads
        self._queue: dict[int, None] = {}  # an ordered set of endpoint ids
        self._thread_count = 0
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return self._thread_count > 0

    def add(self, endpoint_id: int) -> None:
        with self._lock:
            self._queue[endpoint_id] = None
            if self._thread_count < self._max_threads:
                threading.Thread(target=self._drain_queue, name=self._name, daemon=True).start()
                self._thread_count += 1

    def _drain_queue(self) -> None:
        while (endpoint_id := self._pop_or_retire()) is not None:
            try:
                if self._send(endpoint_id):
                    with self._lock:
                        self._queue[endpoint_id] = None
            except Exception:
                logger.exception("Sending to %s %s failed, and is tried again.", self._name, endpoint_id)

    def _pop_or_retire(self) -> int | None:
        """On an empty queue the thread is counted out under the same lock, so `add` never relies on one that left."""
        with self._lock:
            if not self._queue:
                self._thread_count -= 1
                return None
            endpoint_id = next(iter(self._queue))
            del self._queue[endpoint_id]
            return endpoint_id
