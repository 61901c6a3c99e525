"""A launch in a batch, and the quiet after it, on the local backend."""

import threading
from types import SimpleNamespace

import pytest
from django.db import OperationalError
from django.utils import timezone

from core.db import locks
from core.db.locks import exclusive
from tests.support.waiting import eventually
from tests.support.workers import at_once
from workloads import tasks
from workloads.backends.kubernetes.watch import Watch
from workloads.backends.protocol import Unreachable
from workloads.execution import launch as launching
from workloads.execution.reconciler import SLOW_POLL, attempt_lock_name
from workloads.lifecycle.dispatch import local_backend, plan_of
from workloads.models import Attempt
from workloads.periodic import sweep


@pytest.fixture
def admitted(cast, workers):
    for _ in range(3):
        cast.owner.submit()
    workers.lose_messages()
    workers.schedule()
    return list(Attempt.objects.order_by("pk"))


def before_launch_of(attempt, act, monkeypatch):
    launch = local_backend().launch

    def meddle(plan):
        if plan.key == attempt.key:
            act()
        return launch(plan)

    monkeypatch.setattr(local_backend(), "launch", meddle)


def quiet():
    return list(Attempt.objects.filter(check_at__gt=timezone.now() + SLOW_POLL).order_by("pk"))


def test_one_that_the_cluster_fails_on_holds_up_no_other(cast, workers, admitted, monkeypatch):
    def fail():
        raise Unreachable("it answers 500: a webhook is broken")

    before_launch_of(admitted[0], fail, monkeypatch)
    workers.deliver()
    assert local_backend().attempt_keys() == {each.key for each in admitted[1:]}
    assert "a webhook is broken" in cast.owner.workload(admitted[0].workload.key)["reason"]


def test_a_slow_batch_hands_on_its_rest(workers, admitted, monkeypatch):
    monkeypatch.setattr(launching, "MAX_BATCH_SECONDS", -1)
    workers.lose_messages()
    launching.launch_attempts([each.pk for each in admitted])
    assert local_backend().attempt_keys() == {admitted[0].key}
    workers.deliver()
    assert quiet() == admitted


@pytest.mark.parametrize("news", ["cancel", "watcher"])
def test_news_during_a_launch_is_not_put_off(cast, workers, admitted, monkeypatch, news):
    def tell():
        if news == "cancel":
            cast.owner.act("cancel", admitted[0].workload.key)
        else:
            sweep.enqueue_attempts_by_key([admitted[0].key])
        workers.lose_messages()

    before_launch_of(admitted[0], tell, monkeypatch)
    launching.launch_attempts([each.pk for each in admitted])
    assert quiet() == admitted[1:]


def test_what_a_killed_worker_had_launched_is_looked_at_without_news(workers, admitted):
    local_backend().launch(plan_of(admitted[0]))
    workers.deliver()
    assert quiet() == admitted[1:]


@pytest.mark.parametrize(("then", "state"), [("exit 0", "succeeded"), ("sleep 300 & wait", "cancelled")])
def test_what_is_stopped_before_its_launch_was_recorded_keeps_its_log(cast, workers, then, state):
    key = cast.owner.submit(command=["sh", "-c", f"trap 'echo last' EXIT; trap 'exit 1' TERM; echo ready; {then}"])
    workers.lose_messages()
    workers.schedule()
    backend, plan = local_backend(), plan_of(Attempt.objects.get())
    backend.launch(plan)
    eventually(lambda: list(backend.read_log(plan, 0, "")))
    eventually(lambda: state == "cancelled" or backend.observe(plan).workers[0].exit_code == 0)
    cast.owner.act("cancel" if state == "cancelled" else "pause", key)
    workers.until(key, state)
    assert cast.owner.log(key) == "ready\nlast\n"


def test_a_duplicate_message_waits_for_no_lock_and_comes_again(workers, admitted, monkeypatch):
    def try_both():
        tasks.reconcile_attempt(admitted[0].pk)
        tasks.reconcile_data_source(1)

    monkeypatch.setattr(locks, "WAIT_SECONDS", 0)  # so that any waiting raises
    workers.lose_messages()
    with exclusive(attempt_lock_name(admitted[0].pk)), exclusive("data-source:1"):
        at_once(try_both, try_both)
    assert local_backend().attempt_keys() == set()
    for _ in range(2):
        eventually(workers.take)()
    eventually(lambda: workers.deliver() or admitted[0].key in local_backend().attempt_keys())


def test_the_watcher_keeps_news_that_it_could_not_record():
    def fail(keys):
        raise OperationalError

    watch, heard = Watch(None, "own", threading.Event()), []
    watch.changed_keys.add("a-1")
    with pytest.raises(OperationalError):
        watch.report_attempts(SimpleNamespace(on_attempts_changed=fail))
    watch.report_attempts(SimpleNamespace(on_attempts_changed=heard.append))
    assert heard == [{"a-1"}]
