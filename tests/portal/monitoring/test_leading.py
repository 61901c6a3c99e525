"""Rivals for the lead, as threads of this process with a connection each."""

import threading

import pytest
from django.db import connection

from core.db import leader_election
from core.tasks.periodic import PeriodicTask
from core.tasks.runner import PeriodicRunner
from portal.monitoring.health import Health
from quotas.models import Cluster
from tests.support.mock_api import MockApi, kubeconfig_for
from tests.support.waiting import eventually, free_port, service
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.periodic import watcher
from workloads.periodic.watcher import Watcher

pytestmark = pytest.mark.postgres


@pytest.fixture
def started(cast):
    service("POSTGRES")
    parts = []

    def start(part):
        parts.append(part)
        part.start()
        return part

    yield start
    for part in reversed(parts):
        part.stop()


def test_only_the_leader_does_chores_and_it_stops_when_its_lock_is_gone(started):
    one, other, runs = started(leader_election.LeaderElector()), started(leader_election.LeaderElector()), []
    leader = started(PeriodicRunner([PeriodicTask("count", lambda: runs.append("first"), 0.01)], one))
    eventually(leader.leads)
    started(PeriodicRunner([PeriodicTask("count", lambda: runs.append("second"), 0.01)], other))
    eventually(lambda: len(runs) > 100)
    assert set(runs) == {"first"}

    one.stop()
    eventually(lambda: runs[-20:] == ["second"] * 20)


def test_a_frozen_leader_loses_its_lock_and_learns_of_it(started, monkeypatch):
    other = started(leader_election.LeaderElector())
    monkeypatch.setattr(leader_election, "SESSION_TIMEOUT_SECONDS", 2)
    term = (frozen := started(leader_election.LeaderElector())).lead("sweep")
    assert not other.lead("sweep")
    with frozen._connection_lock:  # its connection stays open, and says nothing
        eventually(lambda: other.lead("sweep"))
    eventually(term.is_set)
    eventually(lambda: frozen.up_since)
    assert not frozen.lead("sweep")


def test_a_leader_that_gets_no_answer_stops_leading(started, monkeypatch):
    term = (line := started(leader_election.LeaderElector())).lead("sweep")
    monkeypatch.setattr(leader_election, "RESPONSE_TIMEOUT_SECONDS", 0.5)
    assert line._query("SELECT pg_sleep(2), 1") is None
    assert term.is_set()
    with connection.cursor() as cursor:  # the server would notice only after its sleep
        cursor.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE wait_event = 'PgSleep' AND datname = current_database()"
        )


def test_a_watcher_that_cannot_reach_its_cluster_gives_way_to_one_that_can(started, settings, monkeypatch, tmp_path):
    monkeypatch.setattr(watcher, "RESIGN_AFTER_SECONDS", 1)
    api, settings.LOCAL_BACKEND = MockApi(), False
    ports = {"cut off": free_port(), "healthy": api.server_port}
    configs = {name: kubeconfig_for(tmp_path / name, port) for name, port in ports.items()}
    backend_of = watcher.backend_of

    def own_backend(cluster):
        settings.KUBECONFIG = configs["cut off" if threading.current_thread() is cut_off.sync_thread else "healthy"]
        return backend_of(cluster)

    monkeypatch.setattr(watcher, "backend_of", own_backend)
    cut_off = Watcher(started(leader_election.LeaderElector()))
    started(cut_off)
    eventually(lambda: "takes no connection" in Cluster.objects.get().unavailable_reason)
    healthy = started(Watcher(started(leader_election.LeaderElector())))
    eventually(lambda: not Cluster.objects.get().unavailable_reason)
    assert (len(cut_off.watches), len(healthy.watches)) == (0, 1)
    healthy.stop()
    api.close()


@pytest.mark.parametrize("error", ["", "its API server takes no connection"])
def test_a_watch_that_falls_silent_is_stuck_unless_it_has_said_why(started, settings, monkeypatch, tmp_path, error):
    settings.LOCAL_BACKEND, settings.KUBECONFIG = False, kubeconfig_for(tmp_path / "kubeconfig", free_port())
    monkeypatch.setattr(watcher, "QUIET_SECONDS", 0)
    monkeypatch.setattr(
        KubernetesBackend, "watch", lambda _, listener, ending: listener.on_contact(error) or ending.wait()
    )
    watching = started(Watcher(line := started(leader_election.LeaderElector())))
    watching.wait_for_first_contact(30)
    (health := Health("watcher", line, stuck_after_seconds=0)).progress_sources.append(watching.last_progress)
    assert ("No progress from the watch on default." in health.liveness_errors()) == (not error)
