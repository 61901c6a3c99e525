"""Celery's workers, run by hand: the tasks and messages are real, and the test says when each is delivered."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

import experiments.tasks  # noqa: F401
from core.tasks.enqueueing import queue_names
from events.services.sweep import sweep_events
from events.tasks import EMAIL_POOL, INVITATION_POOL, SLACK_POOL, STATEMENT_POOL, WEBHOOK_POOL
from experiments.controller.sweep import sweep_experiments
from portal.celery import app
from quotas.models import Pool
from tests.support.waiting import eventually
from workloads import tasks
from workloads.models import Attempt, Workload
from workloads.periodic import sweep
from workloads.services.step_progress import advance_steps


class Workers:
    def take(self):
        """Removes one message from the broker, and returns it as a function."""
        with app.connection_for_read() as broker:
            taken = (broker.default_channel.basic_get(queue, no_ack=True) for queue in queue_names())
            message = next(filter(None, taken), None)
        return message and (lambda: app.tasks[message.headers["task"]](*message.payload[0]))

    def deliver(self):
        while task := self.take():
            task()

    def lose_messages(self):
        while self.take():
            pass

    def schedule(self):
        """Delivers h100's wake-up alone, so that work is admitted but not launched."""
        tasks.schedule(Pool.objects.get(name="h100").pk)

    def sweep(self):
        advance_steps()
        sweep.enqueue_due_attempts()
        sweep.enqueue_scheduling_cycles()
        self.deliver()

    def send(self):
        """Publishes events, and waits until all that is due has been tried."""
        sweep_events()
        self.deliver()
        pools = WEBHOOK_POOL, SLACK_POOL, EMAIL_POOL, INVITATION_POOL, STATEMENT_POOL
        eventually(lambda: not any(pool.is_busy for pool in pools), every=0.005)

    def look_at_everything(self):
        """What a watcher would bring about."""
        self.deliver()
        for attempt in Attempt.objects.exclude(check_at=None):
            tasks.reconcile_attempt(attempt.pk)
        sweep_experiments()
        advance_steps()
        self.deliver()

    def until(self, key, state=None, reason="", seconds=30):
        def look():
            self.look_at_everything()
            workload = Workload.objects.get(key=key)
            assert workload.state == (state or workload.state), workload.reason
            assert reason in workload.reason
            return workload

        return eventually(look, seconds)


def stop_watching(watcher):
    """Unlike `stop`, this waits for the last thread however long it takes."""
    watcher.stop()
    for thread in watcher.sync_thread, *watcher.threads.values():
        thread.join()


def at_once(*calls):
    """Runs each in a thread of its own, all released together."""
    gate = threading.Barrier(len(calls))

    def run(call):
        try:
            gate.wait()
            return call()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))
