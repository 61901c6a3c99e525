"""Requests that wait in the real web server, and the client that makes them."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import pytest
from django.db import OperationalError

from portal import asgi
from portal.live import hub
from portal.live.topics import Topic
from portal.live.versions import Version
from tests.support.waiting import eventually
from tests.support.workers import at_once
from turnwell import Client
from turnwell.sdk import following
from turnwell.sdk.connection import Connection


@pytest.fixture
def threads(server):
    with ThreadPoolExecutor(30) as threads:
        yield threads
        server.stop()


@pytest.fixture
def routes_called(monkeypatch):
    """The last segments of the paths that the client has asked for."""
    called = []
    send = Connection._send

    def note(connection, method, path, *arguments, **options):
        called.append(path.split("/")[-2])
        return send(connection, method, path, *arguments, **options)

    monkeypatch.setattr(Connection, "_send", note)
    return called


class Watcher:
    def __init__(self, server, caller, key):
        self.http = httpx.Client(
            base_url=f"{server.url}/api/v1/", headers={"Authorization": f"Bearer {caller.token}"}, timeout=60
        )
        self.version = self.http.get(f"workloads/{key}/", headers={"Turnwell-Watch": "true"}).headers[
            "Turnwell-Version"
        ]

    def wait(self, **query):
        return self.http.get("changes/", params={"version": self.version, **query})


def test_waits_hold_no_thread_and_no_connection_and_a_change_ends_only_its_own(cast, server, threads):
    key, other = cast.owner.submit(), cast.owner.submit()
    watcher, bystander = Watcher(server, cast.owner, key), Watcher(server, cast.owner, other)
    idle_threads = len(asgi._django._idle_threads)
    waits = []
    for count in range(1, 26):  # more than the pool has connections
        waits.append(threads.submit(watcher.wait))
        server.await_waits(count)
    assert len(asgi._django._idle_threads) >= max(1, idle_threads)
    assert len(asgi._django._idle_threads) <= idle_threads + 2
    threads.submit(bystander.wait)
    server.await_waits(26)
    cast.owner.act("cancel", key)
    assert [wait.result().json() for wait in waits] == [{"changed": [watcher.version]}] * 25
    assert len(hub.HUB.waits) == 1


def test_a_wait_is_dropped_when_its_caller_goes(cast, server):
    version = Watcher(server, cast.owner, cast.owner.submit()).version
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as caller:
        headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {cast.owner.token}"
        caller.sendall(f"GET /api/v1/changes/?version={version} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        server.await_waits(1)
    eventually(lambda: not hub.HUB.waits, seconds=20)  # which is before the wait would time out


def test_revoking_a_token_ends_its_wait_and_the_next_is_refused(cast, server, threads):
    watcher = Watcher(server, cast.viewer, cast.owner.submit())
    wait = threads.submit(watcher.wait)
    server.await_waits(1)
    cast.viewer.expect(204, "DELETE", f"tokens/{cast.viewer.get('tokens/')['results'][0]['id']}/")
    assert wait.result(20).json() == {"changed": []}
    assert watcher.wait().status_code == 401


def test_a_wait_is_answered_at_its_timeout_and_at_shutdown(cast, server, threads):
    watcher = Watcher(server, cast.owner, cast.owner.submit())
    assert watcher.wait(timeout=1).json() == {"changed": []}
    wait = threads.submit(watcher.wait)
    server.await_waits(1)
    server.stop()
    assert wait.result().json() == {"changed": []}


def test_without_a_database_waiters_are_sent_to_read_for_themselves(cast, server, monkeypatch):
    def fail(topics):
        raise OperationalError

    monkeypatch.setattr(hub, "_read", fail)
    watcher = Watcher(server, cast.owner, cast.owner.submit())
    assert watcher.wait().json() == {"changed": [watcher.version]}


def test_pages_that_have_spent_their_budget_wait_and_the_oldest_go_first(monkeypatch):
    monkeypatch.setattr(hub, "BUDGET_SHARE", 0)
    monkeypatch.setattr(hub, "_read", lambda topics: {Topic("site"): "new"})

    def wait_for(name, *, age, budget):
        version = Version(name, {Topic("site"): "old"}, int(time.time()) + 600 - age, budget, cost_seconds=100)
        return hub.Wait([version], access="", timeout_seconds=30)

    async def scenario():
        own = hub.Hub()
        waits = wait_for("new", age=1, budget="site"), wait_for("old", age=9, budget="site")
        new, old, free = (asyncio.create_task(own.wait(wait)) for wait in (*waits, wait_for("api", age=0, budget="")))
        assert (await old, await free) == (["old"], ["api"])
        own.close()
        assert await new == []

    at_once(lambda: asyncio.run(scenario()))


def test_wait_reads_the_workload_only_when_it_has_changed(cast, server, threads, routes_called):
    key = cast.owner.submit()
    ended = threads.submit(Client(server.url, cast.owner.token).workloads.wait, key, check=False)
    server.await_waits(1)
    cast.owner.act("cancel", key)
    assert ended.result().state == "cancelled"
    assert routes_called == [key, "changes", key]


def test_wait_keeps_its_own_timeout(cast, server):
    with pytest.raises(TimeoutError, match="It is queued"):
        Client(server.url, cast.owner.token).workloads.wait(cast.owner.submit(), timeout=0.2)


def test_a_follower_reads_only_the_log_when_that_grows_and_outlasts_a_failed_wait(
    cast, workers, server, threads, routes_called, tmp_path, monkeypatch
):
    monkeypatch.setattr(following, "MAX_INTERVAL_SECONDS", 0.05)
    script = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo went; sleep 300"
    key = cast.owner.submit(command=["sh", "-c", script])
    workers.until(key, "running")
    client = Client(server.url, cast.owner.token)
    lines = client.workloads.follow_logs(key)
    first = threads.submit(next, lines)
    server.await_waits(1)
    (tmp_path / "go").touch()
    assert first.result() == "went"
    assert routes_called == [key, "logs", "changes", "logs"]

    call = Connection.call
    failures = [following.Unavailable("A proxy has ended the request.")]

    def fail_once(*arguments, **query):
        if failures:
            raise failures.pop()
        return call(*arguments, **query)

    monkeypatch.setattr(Connection, "call", fail_once)
    rest = threads.submit(list, lines)
    server.await_waits(1)
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    assert (rest.result(), failures) == ([], [])
