"""Large requests take turns, and a request crosses to its thread once."""

import asyncio

from asgiref.sync import AsyncToSync

from portal.asgi import application
from portal.server import large_requests
from tests.support.workers import at_once


async def let_others_run():
    for _ in range(10):
        await asyncio.sleep(0)


async def queue_up(monkeypatch, count):
    """Each who gets a turn adds the event that ends it to `served`, and its timer's function to `timeouts`."""
    loop, queue, served, timeouts = asyncio.get_running_loop(), large_requests.TurnQueue(), [], []

    async def wait_and_hold():
        async with queue.take_turn():
            served.append(done := asyncio.Event())
            await done.wait()

    def call_later(seconds, callback):
        assert seconds == large_requests.MAX_TURN_SECONDS
        timeouts.append(callback)
        return asyncio.Handle(callback, (), loop)

    monkeypatch.setattr(loop, "call_later", call_later)
    monkeypatch.setattr(large_requests.gc, "collect", lambda: None)  # it is slow in a process that has run many tests
    tasks = [asyncio.create_task(wait_and_hold()) for _ in range(count)]
    await let_others_run()
    return served, timeouts, tasks


def test_turns_are_taken_one_at_a_time(monkeypatch):
    async def scenario():
        served, _, _tasks = await queue_up(monkeypatch, 3)
        for count in 1, 2, 3:
            assert len(served) == count
            served[-1].set()
            await let_others_run()

    at_once(lambda: asyncio.run(scenario()))


def test_a_turn_that_lasts_too_long_lets_in_one_more_and_its_late_end_no_other(monkeypatch):
    async def scenario():
        served, timeouts, _tasks = await queue_up(monkeypatch, 3)
        for step, count in (lambda: None, 1), (timeouts[0], 2), (served[0].set, 2), (lambda: served[1].set(), 3):
            step()
            await let_others_run()
            assert len(served) == count

    at_once(lambda: asyncio.run(scenario()))


def post(path, header, value, body):
    """Through the ASGI application. Returns the status."""
    headers = [(b"host", b"localhost"), (header.encode(), value.encode())]
    scope = {"type": "http", "method": "POST", "path": path, "headers": headers}
    sent = []

    async def call():
        messages = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def send(message):
            sent.append(message)

        await application(scope, messages.get, send)

    at_once(lambda: asyncio.run(call()))
    return sent[0]["status"]


def test_a_stranger_with_a_large_body_waits_in_another_queue_than_those_who_are_signed_in(cast, settings, monkeypatch):
    taken, take_turn = [], large_requests.TurnQueue.take_turn
    monkeypatch.setattr(large_requests.TurnQueue, "take_turn", lambda queue: taken.append(queue) or take_turn(queue))
    monkeypatch.setattr(large_requests.gc, "collect", lambda: None)
    settings.LARGE_BODY = 2
    signed_in, strangers = large_requests.SIGNED_IN_QUEUE, large_requests.ANONYMOUS_QUEUE
    cookie = f"{settings.SESSION_COOKIE_NAME}={cast.owner.browser.session.session_key}"
    requests = [
        ("/api/v1/workloads/", "authorization", f"Bearer {cast.owner.token}", signed_in),
        ("/api/v1/workloads/", "authorization", "Bearer wrong", strangers),
        ("/api/agent/saves/", "authorization", "Bearer twa_wrong", strangers),
        ("/submit/", "cookie", cookie, signed_in),
        ("/submit/", "cookie", f"{settings.SESSION_COOKIE_NAME}=wrongwrongwrong", strangers),
    ]
    for path, header, value, _ in requests:
        assert post(path, header, value, b"{ }") < 500
        assert post(path, header, value, b"{}") < 500  # a small body takes no turn
    assert taken == [queue for *_, queue in requests]


def test_a_request_never_returns_to_the_event_loop_between_the_middleware_and_the_view(cast, monkeypatch):
    monkeypatch.setattr(AsyncToSync, "__call__", None)
    assert post("/api/v1/workloads/", "authorization", f"Bearer {cast.owner.token}", b"{}") in (400, 415)
