"""Lost messages, crashes and races, on the local backend."""

from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from core.tasks import enqueueing
from portal.celery import app
from quotas.models import Cluster, Pool
from quotas.services.nodes import record_contact
from tests.support.waiting import service
from tests.support.workers import at_once
from workloads.execution import restarts
from workloads.lifecycle.dispatch import local_backend
from workloads.models import Attempt, QueueEntry, Workload
from workloads.periodic import sweep
from workloads.scheduling import cycle


def test_the_sweep_makes_up_for_every_lost_message(cast, workers):
    cast.owner.submit()
    workers.lose_messages()
    sweep.enqueue_scheduling_cycles()
    workers.take()()
    workers.lose_messages()
    assert local_backend().attempt_keys() == set()
    Attempt.objects.update(check_at=timezone.now())
    workers.sweep()
    assert local_backend().attempt_keys() == {Attempt.objects.get().key}


def test_a_dead_broker_loses_no_request(cast, workers, monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(app, "send_task", refuse)
        patch.setattr(enqueueing, "_failed_at", float("-inf"))
        key = cast.owner.submit()
    workers.sweep()
    workers.until(key, "running")


def test_wake_ups_coalesce(cast, workers):
    for _ in range(5):
        cast.owner.submit()
    assert workers.take()
    assert not workers.take()


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"error": "it is on fire"}, "cannot be reached: it is on fire"),
        ({"seen_at": timezone.now() - timedelta(hours=1)}, "Nothing has been heard"),
    ],
)
def test_work_waits_for_a_cluster_that_is_away_and_the_page_says_why(cast, workers, fault, words):
    Cluster.objects.update(**fault)
    key = cast.owner.submit()
    workers.until(key, "queued", words)
    assert words in cast.owner.browser.get("/").text
    record_contact(Cluster.objects.get())
    workers.until(key, "running")


def test_work_that_keeps_being_interrupted_is_given_up_in_the_end(cast, workers, monkeypatch):
    monkeypatch.setattr(restarts, "MAX_INTERRUPTIONS", 2)
    key = cast.owner.submit(command=["sh", "-c", "kill -9 $PPID"])  # takes its supervisor down
    workload = workers.until(key, "failed", "After 2 such interruptions")
    assert [attempt.outcome for attempt in workload.attempts.all()] == ["evicted"] * 3


@pytest.mark.postgres
@pytest.mark.parametrize("round_", range(3))
def test_twenty_requests_racing_for_the_last_gpus_never_pass_a_limit(cast, workers, round_):
    service("POSTGRES")
    assert connection.vendor == "postgresql"
    pools = [{"name": "h100", "nodes": 20, "min_runtime": "1h"}]  # so only quota is in the way, and nobody preempts
    cast.admin.apply(pools=pools, projects=[{"name": "llm", "quota": {"h100": {"guaranteed": 5, "limit": 5}}}])
    cast.owner.submit(8, project="vision", pool="h100")
    pool = Pool.objects.get(name="h100")
    cycle.run_scheduling_cycle(pool.pk)

    def race(project):
        cast.owner.submit(2, project=project, pool="h100")
        cycle.run_scheduling_cycle(pool.pk)  # not through the task, which would let one pass stand for several

    at_once(*[lambda: race("llm"), lambda: race("vision")] * 10)
    # Nothing has ended, so this is also the most that was ever held.
    assert cast.admin.used("research") == 16
    assert Attempt.objects.count() == 5
    assert cast.admin.used("llm") <= 5
    assert Workload.objects.filter(state="queued", reason__contains="of its limit of").count() == 16


@pytest.mark.postgres
def test_two_pools_racing_for_the_same_workloads_start_each_once(cast, workers):
    service("POSTGRES")
    keys = [cast.owner.submit(1, project="vision", pool=order) for order in [["h100", "a40"], ["a40", "h100"]] * 4]
    QueueEntry.objects.update(is_open=True)
    at_once(*(lambda pool=pool: cycle.run_scheduling_cycle(pool.pk) for pool in Pool.objects.all()))
    assert sorted(Attempt.objects.values_list("workload__key", flat=True)) == sorted(keys)
