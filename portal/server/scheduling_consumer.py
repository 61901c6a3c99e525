"""Serves the queue of scheduling cycles, on threads that no launch, log or slow cluster can occupy."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from kombu import Message

from core.tasks.enqueueing import SCHEDULE, SCHEDULING_QUEUE, mark_started
from core.tasks.periodic import borrowed_connection
from portal.celery import app
from portal.monitoring import metrics
from portal.server.task_slots import TaskSlots
from workloads import tasks

THREADS = 4
_RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


class SchedulingConsumer(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="scheduling", daemon=True)
        self.stopping = threading.Event()
        self._slots = TaskSlots(THREADS)
        self.running = self._slots.running
        self._executor = ThreadPoolExecutor(THREADS, "scheduling-cycle")

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                self._consume()
            except Exception as error:  # Celery's own consumer warns about an unreachable broker
                logger.debug("The scheduling queue cannot be read, and is tried again: %s", error)
                self.stopping.wait(_RETRY_SECONDS)

    def _consume(self) -> None:
        with app.connection_for_read() as broker:
            broker.ensure_connection(max_retries=0)
            queues = [app.amqp.queues[SCHEDULING_QUEUE]]
            with broker.Consumer(queues, callbacks=[self._on_message], accept=["json"], no_ack=True):
                while not self.stopping.is_set():
                    with suppress(TimeoutError):
                        broker.drain_events(timeout=1)

    def _on_message(self, body: list[Any], message: Message) -> None:
        [pool_id] = body[0]  # the body of a Celery message starts with the task's arguments
        self._slots.reserve()
        self._executor.submit(self._run_cycle, pool_id)

    def _run_cycle(self, pool_id: int) -> None:
        with self._slots.run_reserved(SCHEDULE):
            try:
                mark_started(SCHEDULE, [pool_id])
                with borrowed_connection():
                    tasks.schedule(pool_id)
            except Exception:
                metrics.TASK_FAILURES.labels(SCHEDULE).inc()
                logger.exception("A scheduling cycle failed, and is tried again.")
