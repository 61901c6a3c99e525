"""Wake-ups while no worker runs, the scheduling queue, and chores with a duty that fails."""

import threading
from unittest.mock import Mock

import pytest
from celery import Celery
from django.db import OperationalError
from django.utils import timezone

from core.tasks import enqueueing
from core.tasks.enqueueing import LAUNCH, RECONCILE_ATTEMPT, enqueue, mark_started, queue_names
from core.tasks.isolation import run_for_rows
from events.services.sweep import sweep_events
from portal.celery import app
from portal.server.scheduling_consumer import SchedulingConsumer
from tests.support.clock import hours_pass
from tests.support.own_redis import OwnRedis
from tests.support.waiting import eventually
from workloads.models import Attempt, Workload
from workloads.periodic import sweep
from workloads.scheduling import throttle


def queue_lengths():
    with app.connection_for_read() as broker:
        return [broker.default_channel.queue_declare(queue).message_count for queue in queue_names()]


def test_wake_ups_do_not_pile_up_while_no_worker_runs(cast, workers):
    launched = [cast.owner.submit() for _ in range(2)]
    workers.deliver()
    unlaunched = cast.owner.submit()
    workers.schedule()
    cast.owner.submit()

    def sweep_once():
        Attempt.objects.update(check_at=timezone.now())
        sweep.enqueue_due_attempts()
        sweep.enqueue_scheduling_cycles()
        sweep.enqueue_attempts_by_key(Attempt.objects.values_list("key", flat=True))
        sweep_events()
        return queue_lengths()

    first = sweep_once()
    assert first[0] == 1
    assert [sweep_once() for _ in range(5)] == [first] * 5
    for key in *launched, unlaunched:
        workers.until(key, "running")


@pytest.mark.postgres
def test_redis_keeps_one_message_for_each_row_and_a_lost_one_is_sent_again(tmp_path, monkeypatch):
    redis = OwnRedis(tmp_path).start()
    try:
        with Celery(set_as_current=False, broker=redis.url, task_default_queue="turnwell") as own:
            monkeypatch.setattr(enqueueing, "current_app", own)
            for _ in range(3):
                enqueue(RECONCILE_ATTEMPT, 1)
                enqueue(LAUNCH, 1, 2)
                enqueue(RECONCILE_ATTEMPT, 2)
            assert redis.waiting() == 3
            redis.client.rpop("turnwell")  # by a worker that dies before it begins
            enqueue(RECONCILE_ATTEMPT, 1)
            enqueue(RECONCILE_ATTEMPT, 2)
            assert redis.waiting() == 3
            mark_started(RECONCILE_ATTEMPT, [2])
            enqueue(RECONCILE_ATTEMPT, 2)
            assert redis.waiting() == 4
            redis.empty()
            enqueue(RECONCILE_ATTEMPT, 2)
            assert redis.waiting() == 1
    finally:
        redis.stop()


def test_passes_run_while_nobody_serves_the_other_queue(cast, workers):
    for attempt_id in range(1, 20):
        enqueue(RECONCILE_ATTEMPT, -attempt_id)
    key = cast.owner.submit()
    consumer = SchedulingConsumer()
    consumer.start()
    try:
        eventually(lambda: Attempt.objects.filter(workload__key=key).exists() and not consumer.running)
    finally:
        consumer.stopping.set()
        consumer.join()
    assert queue_lengths() == [0, 20]


def test_one_thread_at_most_waits_for_a_pool_whose_pass_takes_long():
    turns = []

    def take_turn():
        with throttle.throttled(0) as has_turn:
            turns.append(has_turn)

    threads = [threading.Thread(target=take_turn) for _ in range(3)]
    with throttle.throttled(0):
        for thread in threads:
            thread.start()
        eventually(lambda: turns == [False, False])
    for thread in threads:
        thread.join()
    assert turns == [False, False, True]


def test_a_pool_rests_longer_under_a_lasting_load_and_not_at_all_once_quiet(monkeypatch):
    clock = Mock(**{"monotonic.return_value": 0, "thread_time.return_value": 0})
    monkeypatch.setattr(throttle, "time", clock)
    monkeypatch.setattr(throttle, "_throttles", {0: throttle._PoolThrottle(rest_until=0.05, busy_cycles=1)})

    def run_cycles(count):
        clock.sleep.reset_mock()
        for _ in range(count):
            with throttle.throttled(0) as may_run:
                assert may_run
        return [call.args[0] for call in clock.sleep.call_args_list]

    rests = run_cycles(12)
    assert rests[:3] == pytest.approx([0.05, 0.1, 0.15])
    assert rests[-3:] == [throttle.MAX_LOAD_REST_SECONDS] * 3
    clock.monotonic.return_value = 1
    assert run_cycles(3) == []


def test_a_failing_step_stops_no_other_and_is_still_reported(cast, workers, monkeypatch):
    def time_out():
        assert Workload.objects.exists()
        raise OperationalError("lock timeout")

    cast.admin.apply(projects=[{"name": "llm", "approval": {"above_gpus": 4, "expires_after": "1h"}}])
    key = cast.owner.submit(8)
    hours_pass(2, Workload.objects.all(), "approval_expires_at")
    monkeypatch.setattr(sweep, "record_due_changes", time_out)
    with pytest.raises(OperationalError):
        sweep.enforce_deadlines()
    assert Workload.objects.get(key=key).is_final

    done = []
    with pytest.raises(ZeroDivisionError):
        run_for_rows(lambda row: done.append(6 // row), [0, 2, 0, 3])
    assert done == [3, 2]
