"""A Celery worker that prefetches almost nothing, reconnects quickly, and reports whether it makes progress."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from celery import Task, signals
from celery.concurrency.thread import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer
from django.db import connection
from kombu import Exchange, Queue

from core.tasks.enqueueing import mark_started, queue_names
from portal.celery import app
from portal.monitoring import metrics
from portal.server.scheduling_consumer import SchedulingConsumer
from portal.server.task_slots import TaskSlots
from portal.tasks import PING_TASK

PULSE_TASK = "turnwell.pulse"
RETRY_SECONDS = 1
STOP_SECONDS = 5  # how long running tasks get to finish; every task is safe to cut short
MAX_TASK_SECONDS = 1800  # copying a large log takes minutes

logger = logging.getLogger(__name__)


@app.task(name=PULSE_TASK)
def pulse() -> None:
    """Gives an idle worker something to finish, so that it can be told from a stuck one."""


class BlockingThreadPool(TaskPool):
    """Blocks the consumer until a thread is free.

    `worker_disable_prefetch` also leaves a backlog in Redis, but with it the consumer notices a free thread only when
    its event loop next wakes up, about once a second. Short tasks then run at one per thread per second.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.slots = TaskSlots(self.limit)
        self.progress_at = time.monotonic()  # when a task last finished, or a task's query did

    def on_apply(self, target: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def run_task(name: str, *task_args: Any, **task_kwargs: Any) -> Any:
            with self.slots.run_reserved(name, is_timed=name != PULSE_TASK):
                try:
                    with connection.execute_wrapper(self._record_query):
                        return target(name, *task_args, **task_kwargs)
                finally:
                    self.progress_at = time.monotonic()

        self.slots.reserve()
        return super().on_apply(run_task, *args, **kwargs)

    def _record_query(self, execute: Callable[..., Any], *query: Any) -> Any:
        result = execute(*query)
        self.progress_at = time.monotonic()
        return result


class ReconnectingConsumer(Consumer):
    """Retries every second. Celery would wait up to half a minute between its tries, and log an error for each."""

    def ensure_connected(self, conn: Any) -> Any:
        while True:
            state.maybe_shutdown()
            try:
                conn.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                # When the broker dies, kombu would write the messages that it cannot give back to a file.
                conn.default_channel.do_restore = False
            except (*conn.connection_errors, *conn.channel_errors) as error:
                logger.warning("The broker cannot be reached, and is tried again: %s", error)
                time.sleep(RETRY_SECONDS)
            else:
                self.first_connection_attempt = False
                return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        super().on_connection_error_after_connected(exc)
        time.sleep(RETRY_SECONDS / 2)  # a broker that accepts connections and refuses commands would cause a busy loop


@signals.task_prerun.connect
def _mark_task_started(sender: Task, args: Sequence[Any], **_: Any) -> None:
    if sender.name not in (PULSE_TASK, PING_TASK):
        mark_started(sender.name, args)


@signals.task_failure.connect
def _count_task_failure(sender: Task, **_: Any) -> None:
    metrics.TASK_FAILURES.labels(sender.name).inc()


class CeleryWorker:
    def __init__(self, threads: int, *, pulse_seconds: float | None = None) -> None:
        self._pulse_seconds = pulse_seconds
        self._broker_up_since: float | None = None
        # Pulses have a queue for this worker alone, since another worker would take them from the shared one.
        pulse_queue_name = f"{PULSE_TASK}.{secrets.token_hex(8)}"
        self._pulse_queue: Any = Queue(pulse_queue_name, Exchange(""), routing_key=pulse_queue_name)
        queues = [app.conf.task_default_queue]  # the scheduling queue has a consumer of its own
        if pulse_seconds:
            queues.append(pulse_queue_name)
            app.amqp.queues.add(self._pulse_queue)
            self._pulse_queue.exchange = Exchange("")  # `add` has replaced it with the default exchange
        self._controller: Any = app.WorkController(
            pool_cls=BlockingThreadPool,
            consumer_cls=ReconnectingConsumer,
            concurrency=threads,
            queues=queues,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self._thread = threading.Thread(target=self._controller.start, name="celery", daemon=True)
        self._scheduling = SchedulingConsumer()

    def start(self) -> None:
        self._thread.start()
        self._scheduling.start()
        if self._pulse_seconds:
            threading.Thread(target=self._pulse_forever, args=[self._pulse_seconds], name="pulse", daemon=True).start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._scheduling.stopping.set()
        state.should_stop = 0  # type: ignore[assignment]  # Celery takes this as the exit status
        self._thread.join(STOP_SECONDS)

    def last_progress(self) -> dict[str, float]:
        pool: BlockingThreadPool = self._controller.pool
        running = [*pool.slots.running.copy().values(), *self._scheduling.running.copy().values()]
        # Newest first, so that the oldest run of each task is the one that stays.
        running.sort(key=lambda task: task.started_at, reverse=True)
        progress = {f"the task {task.name}": task.started_at + MAX_TASK_SECONDS for task in running}
        broker_up_since = self._broker_up_since
        if broker_up_since:
            progress["the worker"] = max(pool.progress_at, broker_up_since)
        return progress

    def unready_reason(self) -> str:
        return "" if self._broker_up_since else "The broker cannot be reached."

    def _pulse_forever(self, interval_seconds: float) -> None:
        while True:
            with suppress(Exception), app.connection_for_write() as broker:  # the consumer logs what is wrong
                while True:
                    self._send_pulse(broker)
                    self._broker_up_since = self._broker_up_since or time.monotonic()
                    time.sleep(interval_seconds)
            self._broker_up_since = None
            time.sleep(RETRY_SECONDS)

    def _send_pulse(self, broker: Any) -> None:
        channel = broker.default_channel
        channel.queue_purge(self._pulse_queue.name)
        app.send_task(PULSE_TASK, queue=self._pulse_queue, connection=broker, retry=False)
        channel.client.expire(self._pulse_queue.name, 60)  # or a killed worker would leave its queue in Redis for good
        metrics.BACKLOG.set(sum(map(channel.client.llen, queue_names())))
