"""Serves the queue of scheduler passes, with threads that no launch, log or slow cluster can occupy."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from core.tasks.enqueueing import SCHEDULE, SCHEDULING_QUEUE, mark_started
from core.tasks.periodic import borrowed_connection
from portal.celery import app
from portal.monitoring import metrics
from workloads import tasks

THREADS = 4
_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


class SchedulingConsumer(threading.Thread):
    """Takes a message only as a thread comes free, so that a backlog stays in the broker."""

    def __init__(self) -> None:
        super().__init__(name="scheduling", daemon=True)
        self.stopping = threading.Event()
        self.running: dict[int, float] = {}  # by thread, when its pass began
        self._room = threading.Semaphore(THREADS)
        self._threads = ThreadPoolExecutor(THREADS, "pass")

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._consume()
            except Exception as error:  # Celery's own consumer warns of a broker that is away
                logger.debug("The scheduling queue cannot be read, and is tried again: %s", error)
                self.stopping.wait(_RETRY_SECONDS)

    def _consume(self) -> None:
        with app.connection_for_read() as broker:
            broker.ensure_connection(max_retries=0)
            queues = [app.amqp.queues[SCHEDULING_QUEUE]]
            with broker.Consumer(queues, callbacks=[self._start_pass], accept=["json"], no_ack=True):
                while not self.stopping.is_set():
                    with suppress(TimeoutError):
                        broker.drain_events(timeout=1)

    def _start_pass(self, body: Any, message: Any) -> None:
        (pool_id,), *_ = body  # Celery's message starts with the task's arguments
        self._room.acquire()
        self._threads.submit(self._run_pass, pool_id)

    def _run_pass(self, pool_id: int) -> None:
        began = time.monotonic()
        self.running[threading.get_ident()] = began
        try:
            mark_started(SCHEDULE, [pool_id])
            with borrowed_connection():
                tasks.schedule(pool_id)
        except Exception:
            metrics.TASK_FAILURES.labels(SCHEDULE).inc()
            logger.exception("A scheduler pass failed, and is tried again.")
        finally:
            del self.running[threading.get_ident()]
            self._room.release()
            metrics.TASKS.labels(SCHEDULE).observe(time.monotonic() - began)
