"""Each request has a thread to itself, which a later request takes over."""

import asyncio
import threading

import pytest
from django.http import HttpResponse

from core.http.streaming import streaming_response
from portal.server.handler import SynchronousStackHandler
from tenants.models import Account
from tests.support.workers import at_once


class Caller:
    def __init__(self, handler, method="GET"):
        self.messages = asyncio.Queue()
        self.messages.put_nowait({"type": "http.request"})
        self.has_body = asyncio.Event()
        scope = {"type": "http", "method": method, "path": "/", "headers": []}
        self.task = asyncio.create_task(handler(scope, self.messages.get, self.receive))

    async def receive(self, message):
        if message.get("more_body"):  # it reads no further than a stream's first chunk
            self.has_body.set()
            await asyncio.Event().wait()

    def hang_up(self):
        self.messages.put_nowait({"type": "http.disconnect"})


def handler_with(view):
    handler = SynchronousStackHandler()
    handler.get_response = view
    return handler


def test_requests_at_once_have_a_thread_each_and_later_ones_start_no_more():
    threads, meeting = [], threading.Barrier(3, timeout=30)

    def view(request):
        threads.append(threading.current_thread())
        meeting.wait()
        return HttpResponse()

    async def scenario():
        handler = handler_with(view)
        for _ in range(2):
            await asyncio.gather(*(Caller(handler).task for _ in range(3)))

    at_once(lambda: asyncio.run(scenario()))
    assert len(threads) == 6
    assert len(set(threads)) == 3


def test_no_request_waits_behind_the_view_of_a_caller_who_has_hung_up():
    has_begun, may_end = threading.Event(), threading.Event()

    def view(request):
        if not has_begun.is_set():
            has_begun.set()
            may_end.wait(60)
        return HttpResponse()

    async def scenario():
        handler = handler_with(view)
        first = Caller(handler)
        await asyncio.to_thread(has_begun.wait, 30)
        first.hang_up()
        for _ in range(3):
            await asyncio.wait_for(Caller(handler).task, 30)
        assert not first.task.done()
        may_end.set()
        await first.task

    at_once(lambda: asyncio.run(scenario()))


def test_an_abandoned_stream_is_closed_on_its_thread_before_the_request_ends():
    threads = []

    def chunks():
        threads.append(threading.current_thread())
        try:
            yield from (b"first", b"second")
        finally:
            threads.append(threading.current_thread())

    async def scenario():
        stream = chunks()
        caller = Caller(handler_with(lambda request: streaming_response(request, stream, "text/plain", {})))
        await caller.has_body.wait()
        caller.hang_up()
        await caller.task
        read_on, closed_on = threads
        assert closed_on is read_on

    at_once(lambda: asyncio.run(scenario()))


@pytest.mark.parametrize(("method", "queries_before", "queries_run"), [("GET", 1, 1), ("POST", 0, 0), ("POST", 1, 3)])
def test_an_abandoned_request_is_dropped_unless_it_may_have_changed_something(
    transactional_db, method, queries_before, queries_run
):
    has_paused, may_go_on = threading.Event(), threading.Event()
    queries = []

    def view(request):
        for number in range(3):
            if number == queries_before:
                has_paused.set()
                may_go_on.wait(60)
            queries.append(Account.objects.count())
        return HttpResponse()

    async def scenario():
        caller = Caller(handler_with(view), method)
        await asyncio.to_thread(has_paused.wait, 30)
        caller.hang_up()
        for _ in range(20):  # turns of the event loop, in which Django cancels the view's task
            await asyncio.sleep(0)
        may_go_on.set()
        await caller.task

    at_once(lambda: asyncio.run(scenario()))
    assert len(queries) == queries_run
