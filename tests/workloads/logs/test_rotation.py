"""The portal's copy of a pod's log, while a stand-in kubelet rotates it."""

import re
import threading

import pytest
from django.db import connection
from django.utils import timezone

from core.db import lock_session
from tests.support.mock_api import kubeconfig_for
from tests.support.rotating_logs import RotatingApi
from tests.support.waiting import eventually, service
from workloads import logs
from workloads.backends.kubernetes import logs as pod_logs
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.lifecycle.dispatch import backend_of
from workloads.logs import following, refreshing, watching
from workloads.models import Attempt, Log

GAP = re.compile(r"\[Turnwell: output (written .* UTC )?may be missing here\. The node rotated .*\]\n")
LOST_END = re.compile(r"\[Turnwell: the last output may be missing\. .*\]\n")


def marked(text):
    return LOST_END.sub("<lost end>\n", GAP.sub("<gap>\n", text))


class Running:
    """An attempt whose pods are the stand-in's."""

    def __init__(self, cast, attempt, api):
        self.cast, self.attempt, self.api = cast, attempt, api
        self.follower = following.LogFollower(attempt.cluster, backend_of(attempt.cluster), threading.Event())

    def log(self, query=""):
        """Reading also polls."""
        return marked(self.cast.owner.log(self.attempt.workload.key, query))

    def stored(self, worker=0):
        return marked(b"".join(logs.read_excerpt(self.attempt, worker).chunks).decode())

    def follow(self, container):
        streams = container.streams
        self.log()
        eventually(lambda: self.follower.sync_streams() or container.streams > streams)

    def await_stored(self, text):
        eventually(lambda: self.follower.sync_streams() or self.stored() == text)

    def final_log(self, container=None):
        if container:
            container.end()
        logs.copy_remaining_output(self.attempt, 0, readable=True)
        return self.log()


@pytest.fixture
def running(cast, workers, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "SAVE_INTERVAL_SECONDS", 0)
    cast.owner.submit(1, workers=3)
    workers.schedule()
    Attempt.objects.update(launched_at=timezone.now(), started_at=timezone.now())
    api = RotatingApi()
    settings.LOCAL_BACKEND, settings.KUBECONFIG = False, kubeconfig_for(tmp_path / "kubeconfig", api.server_port)
    running = Running(cast, Attempt.objects.get(), api)
    yield running
    streams = list(running.follower.streams.values())
    running.follower.stop()
    api.closing.set()
    threading.Thread(target=api.close, daemon=True).start()
    for stream in streams:
        stream.join()


def test_a_followed_log_is_whole_through_rotations_while_somebody_reads_it(running):
    container = running.api.run()
    running.follow(container)
    written = ""
    for round_ in range(3):
        for part in "before a poll", "after it":
            text = "".join(f"{round_} {part} {number:0100}\n" for number in range(6000))
            container.write(text)
            written += text
            assert written.startswith(running.log())
        container.rotate()
        container.write(f"rotated {round_}\n")
        written += f"rotated {round_}\n"
        assert written.startswith(running.log())
        running.await_stored(written)
    container.write("Traceback\n")
    container.rotate()
    assert running.final_log(container) == written + "Traceback\n"


def test_the_last_copy_waits_for_what_only_the_follower_has(running, monkeypatch):
    monkeypatch.setattr(following, "SAVE_INTERVAL_SECONDS", 3600)
    container = running.api.run()
    container.write("first\n")
    running.follow(container)
    container.write("in the old file\n")
    container.rotate()
    container.write("in the new file\n")
    assert not logs.copy_new_output(running.attempt, 0, seconds=10)  # so it does not count as silent
    assert running.stored() == "first\n"
    assert running.final_log(container) == "first\nin the old file\nin the new file\n"


def test_a_rotation_that_nobody_followed_is_marked_once_with_its_times(running):
    container = running.api.run()
    container.clock = 1_800_000_000 * 10**9
    container.write("first\nhalf a li")
    assert running.log() == "first\nhalf a li"
    container.write("ne\nlost\n")
    container.rotate()
    container.write("last\n", after=60)
    assert running.log() == running.final_log(container) == "first\nhalf a li\n<gap>\nlast\n"
    marker = running.cast.owner.log(running.attempt.workload.key, "search=lost")
    assert "written after 2027-01-15 08:00:00 UTC and before 2027-01-15 08:01:00 UTC may be missing" in marker


def test_a_rotation_that_leaves_an_empty_file_is_marked_once(running):
    container = running.api.run()
    container.write("first\n")
    running.log()
    container.write("lost\n")
    container.rotate()
    assert running.log() == running.log() == "first\n<gap>\n"
    container.write("last\n", after=60)
    assert running.final_log(container) == "first\n<gap>\nlast\n"


def test_a_rotation_between_two_watchers_is_marked_and_following_goes_on(running):
    container = running.api.run()
    running.follow(container)
    container.write("first\n")
    running.await_stored("first\n")
    running.follower.stop()
    container.write("lost\n")
    container.rotate()
    container.write("second\n")
    eventually(lambda: running.follower.sync_streams() or container.streams == 2)
    container.write("third\n")
    container.rotate()
    assert running.final_log(container) == "first\n<gap>\nsecond\nthird\n"


def test_a_quiet_start_leaves_no_marker(running):
    container = running.api.run()
    assert running.log() == ""
    container.write("first\n", after=600)
    container.write("last\n")
    assert running.final_log(container) == "first\nlast\n"


def test_a_stream_that_stalls_at_a_rotation_is_renewed_and_loses_nothing(running, monkeypatch):
    monkeypatch.setattr(pod_logs, "SHORT_SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(pod_logs, "LONG_SILENCE_SECONDS", 0.2)
    container = running.api.run()
    container.misses_rotations = True
    running.follow(container)
    container.write("first\n")
    running.await_stored("first\n")
    container.rotate()
    container.write("second\n")
    running.await_stored("first\nsecond\n")


def test_a_kubelet_that_cannot_follow_puts_no_error_in_the_log_and_polls_go_on(running):
    container = running.api.run()
    container.error = b"failed to create fsnotify watcher: too many open files"
    running.log()
    container.write("first\n")
    running.follower.sync_streams()
    for stream in running.follower.streams.values():
        stream.join()
    assert (running.stored(), Log.objects.get().followed_until) == ("first\n", None)
    container.write("second\n")
    assert running.final_log(container) == "first\nsecond\n"


@pytest.mark.parametrize(("is_followed", "expected"), [(True, "first\nlast\n"), (False, "first\n<lost end>\n")])
def test_a_deleted_pods_last_words_are_kept_or_marked_as_missing(running, is_followed, expected):
    container = running.api.run()
    container.write("first\n")
    running.log()
    if is_followed:
        running.follow(container)
    container.write("last\n")
    running.api.delete(container)
    assert running.final_log() == expected


def test_a_log_on_a_lost_node_says_that_its_end_may_be_missing_unless_it_had_ended(running):
    lost, ended = running.api.run(0), running.api.run(1)
    lost.write("no line break")
    ended.write("done\n")
    ended.end()
    running.log("worker=all")
    for worker in 0, 1:
        logs.copy_remaining_output(running.attempt, worker, readable=False)
    assert [running.stored(0), running.stored(1)] == ["no line break\n<lost end>\n", "done\n"]


def test_with_more_logs_than_streams_the_busy_one_is_followed(running, monkeypatch):
    monkeypatch.setattr(following, "MAX_STREAMS", 2)
    busy, older, newer = (running.api.run(worker) for worker in range(3))
    running.log("worker=all")
    eventually(lambda: running.follower.sync_streams() or (older.streams and newer.streams))
    assert not busy.streams

    busy.write("x" * logs.PART_BYTES + "\n")
    running.log()
    eventually(lambda: running.follower.sync_streams() or busy.streams)
    assert sorted(Log.objects.exclude(followed_until=None).values_list("worker", flat=True)) == [0, 2]


def test_quiet_streams_hold_no_connection_and_cost_two_queries_a_tick(running, django_assert_num_queries):
    containers = [running.api.run(worker) for worker in range(3)]
    running.log("worker=all")
    eventually(lambda: running.follower.sync_streams() or all(container.streams for container in containers))
    with django_assert_num_queries(2):
        running.follower.sync_streams()

    containers[0].write(("x" * 999 + "\n") * 1100)  # which the stream saves by itself
    eventually(lambda: Log.objects.get(worker=0).size >= following.SAVE_THRESHOLD_BYTES)
    if connection.vendor == "postgresql":
        pool = connection.pool
        eventually(lambda: pool.get_stats()["pool_size"] - pool.get_stats()["pool_available"] == 1)


def test_a_secret_that_a_poll_and_the_follower_each_read_half_of_is_masked(running, monkeypatch):
    monkeypatch.setattr(following, "SAVE_INTERVAL_SECONDS", 3600)
    logs.remember_secrets(running.attempt, [("KEY", "top-secret")])
    container = running.api.run()
    running.follow(container)
    container.write("top-secret\ntop-")
    assert running.log() == "**********\n"
    container.write("secret\nin the old file\n")
    container.rotate()
    assert running.final_log(container) == "**********\n**********\nin the old file\n"


@pytest.mark.postgres
def test_a_poll_holds_no_connection_and_no_lock_while_the_cluster_answers(running, monkeypatch):
    service("POSTGRES")
    container = running.api.run()
    container.write("first\n")
    send = KubernetesApi._send
    in_use = []

    def noting(api, *arguments, **options):
        response = send(api, *arguments, **options)
        in_use.append(connection.connection is not None or bool(lock_session._current and lock_session._current.users))
        return response

    monkeypatch.setattr(KubernetesApi, "_send", noting)
    logs.copy_new_output(running.attempt, 0, seconds=10)
    assert (running.stored(), in_use) == ("first\n", [False, False])


def test_readers_share_one_poll_of_a_slow_cluster_and_get_what_is_stored_meanwhile(running, monkeypatch):
    container = running.api.run()
    container.write("first\n")
    running.log()
    container.write("second\n")
    answering = threading.Event()
    send = KubernetesApi._send
    monkeypatch.setattr(KubernetesApi, "_send", lambda *arguments: answering.wait(60) and send(*arguments))
    monkeypatch.setattr("workloads.logs.response._POLL_WAIT_SECONDS", 0)
    assert [running.log(), running.log()] == ["first\n"] * 2
    assert len(refreshing._polls) == 1
    answering.set()
    assert running.log("offset=6") == "second\n"
    eventually(lambda: not refreshing._polls)


def test_a_watched_log_is_polled_until_it_has_a_stream_which_then_saves_at_once(running, monkeypatch):
    monkeypatch.setattr(following, "SAVE_INTERVAL_SECONDS", 3600)
    monkeypatch.setattr(watching, "POLL_INTERVAL_SECONDS", 0)
    keys = [watching.log_key(running.attempt.workload.key, "")]
    container = running.api.run()
    container.write("polled\n")
    eventually(lambda: watching.watch(keys) and running.stored() == "polled\n")
    eventually(lambda: running.follower.sync_streams() or container.streams)
    before = watching.watch(keys)
    eventually(lambda: not refreshing._polls)
    requests = container.requests
    container.write("streamed\n")
    eventually(lambda: running.follower.sync_streams() or watching.watch(keys) != before)
    assert running.log() == "polled\nstreamed\n"
    assert container.requests == requests


def test_a_watched_log_is_the_first_to_get_a_stream(running, monkeypatch):
    monkeypatch.setattr(following, "MAX_STREAMS", 1)
    watched = Log.objects.create(attempt=running.attempt, worker=0, watched_until=timezone.now() + watching.WATCHED_FOR)
    Log.objects.create(attempt=running.attempt, worker=1)
    running.follower.sync_streams()
    assert list(running.follower.streams) == [watched.pk]
