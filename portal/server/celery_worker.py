"""Celery's worker, made to hold next to nothing, to come back quickly, and to show whether it gets anything done."""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from celery import signals
from celery.concurrency.thread import TaskPool
from celery.worker import state
from celery.worker.consumer import Consumer
from django.db import connection
from kombu import Exchange, Queue

from core.tasks.enqueueing import SCHEDULE, mark_started, queue_names
from portal.celery import app
from portal.monitoring import metrics
from portal.server.scheduling_consumer import SchedulingConsumer
from portal.tasks import ANSWER

PULSE = "turnwell.pulse"
RETRY_SECONDS = 1
STOP_SECONDS = 5  # for running tasks to end. Each is safe to cut short
LONGEST_TASK = 1800  # seconds; copying a large log takes minutes

logger = logging.getLogger(__name__)


@app.task(name=PULSE)
def pulse() -> None:
    """Gives an idle worker something to finish."""


class Threads(TaskPool):
    """Takes a message only as a thread comes free, so that a backlog stays in the broker, for any worker to have.

    Celery's own limit would do that too, but its loop learns of a free thread only after up to two seconds.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.room = threading.Semaphore(self.limit)
        self.running: dict[int, tuple[str, float]] = {}
        self.moved_at = time.monotonic()  # when a task last ended, or had an answer from the database

    def on_apply(self, target: Callable[..., Any], args: Any = None, *rest: Any, **options: Any) -> Any:
        def run(name: str, *more: Any, **named: Any) -> Any:
            _, began = self.running[threading.get_ident()] = name, time.monotonic()
            try:
                with connection.execute_wrapper(self._note_query):
                    return target(name, *more, **named)
            finally:
                del self.running[threading.get_ident()]
                self.moved_at = ended = time.monotonic()
                self.room.release()
                if name != PULSE:
                    metrics.TASKS.labels(name).observe(ended - began)

        self.room.acquire()
        return super().on_apply(run, args, *rest, **options)

    def _note_query(self, execute: Callable[..., Any], *query: Any) -> Any:
        result = execute(*query)
        self.moved_at = time.monotonic()
        return result


class Reconnecting(Consumer):
    """Celery would wait up to half a minute between its tries, and log an error for each."""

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
        time.sleep(RETRY_SECONDS / 2)  # a broker that takes connections and refuses commands would make a busy loop


@signals.task_prerun.connect
def _note_begun(sender: Any, args: Any, **_: Any) -> None:
    if sender.name not in (PULSE, ANSWER):
        mark_started(sender.name, args)


@signals.task_failure.connect
def _count_failure(sender: Any, **_: Any) -> None:
    metrics.TASK_FAILURES.labels(sender.name).inc()


class Worker:
    def __init__(self, threads: int, *, pulse_seconds: float | None = None) -> None:
        self.pulse_seconds = pulse_seconds
        self.broker_up_since: float | None = None
        # A queue of its own, since another worker would take a pulse from the common one.
        self.own: Any = Queue(name := f"{PULSE}.{secrets.token_hex(8)}", Exchange(""), routing_key=name)
        served = [app.conf.task_default_queue]  # and not the scheduling queue, which has threads of its own
        if pulse_seconds:
            served.append(name)
            app.amqp.queues.add(self.own)
            self.own.exchange = Exchange("")  # adding gives it the common one
        self.controller: Any = app.WorkController(
            pool_cls=Threads,
            consumer_cls=Reconnecting,
            concurrency=threads,
            queues=served,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        self.thread = threading.Thread(target=self.controller.start, name="celery", daemon=True)
        self.scheduling = SchedulingConsumer()

    def start(self) -> None:
        self.thread.start()
        self.scheduling.start()
        if self.pulse_seconds:
            threading.Thread(target=self._send_pulses, args=[self.pulse_seconds], name="pulse", daemon=True).start()

    def stop(self) -> None:
        self.scheduling.stopping.set()
        state.should_stop = 0  # type: ignore[assignment]  # the exit status
        self.thread.join(STOP_SECONDS)

    def last_progress(self) -> dict[str, float]:
        pool = self.controller.pool
        moments = {f"the task {name}": began + LONGEST_TASK for name, began in list(pool.running.values())}
        if passes := list(self.scheduling.running.values()):
            moments[f"the task {SCHEDULE}"] = min(passes) + LONGEST_TASK
        return moments | ({"the worker": max(pool.moved_at, up)} if (up := self.broker_up_since) else {})

    def lacks(self) -> str:
        return "" if self.broker_up_since else "The broker cannot be reached."

    def _send_pulses(self, seconds: float) -> None:
        while True:
            with suppress(Exception), app.connection_for_write() as broker:  # the consumer says what is wrong
                channel: Any = broker.default_channel
                while True:
                    channel.queue_purge(self.own.name)
                    app.send_task(PULSE, queue=self.own, connection=broker, retry=False)
                    channel.client.expire(self.own.name, 60)  # or a killed worker would leave it for good
                    metrics.BACKLOG.set(sum(map(channel.client.llen, queue_names())))
                    self.broker_up_since = self.broker_up_since or time.monotonic()
                    time.sleep(seconds)
            self.broker_up_since = None
            time.sleep(RETRY_SECONDS)
