import io
import threading
from queue import Empty, SimpleQueue

import pytest

from portal.server import memory
from portal.server.handler import Handler
from tests.support.workers import at_once


@pytest.fixture
def clock(monkeypatch):
    """Stands still. Waiters still look at it again after as many real seconds as the turn has left."""

    class Clock:
        now = 100.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(memory, "time", stopped := Clock())
    return stopped


def queue_up(turns, count):
    """Each who gets a turn puts in the queue an event that ends it."""
    served = SimpleQueue()

    def wait_and_hold():
        with turns.take():
            served.put(done := threading.Event())
            done.wait(60)

    for _ in range(count):
        threading.Thread(target=wait_and_hold, daemon=True).start()
    return served


def nobody_else(served):
    with pytest.raises(Empty):
        served.get(timeout=0.2)


def test_turns_are_taken_one_at_a_time(clock):
    served = queue_up(memory.Turns(longest=600), 3)
    for _ in range(3):
        done = served.get(timeout=30)
        nobody_else(served)
        done.set()


def test_a_turn_that_lasts_too_long_lets_in_one_more_and_its_late_end_no_other(clock):
    turns = memory.Turns(longest=0.05)
    with turns.take():
        served = queue_up(turns, 2)
        nobody_else(served)
        clock.now += 1
        done = served.get(timeout=30)
    nobody_else(served)
    done.set()
    served.get(timeout=30).set()


def test_a_stranger_with_a_large_body_waits_in_another_line_than_those_who_are_signed_in(cast, settings):
    handler = Handler()
    taken = []

    class Line(memory.Turns):
        def take(self):
            taken.append(self)
            return super().take()

    handler.turns = signed_in = Line()
    handler.anonymous_turns = strangers = Line()
    cookie = f"{settings.SESSION_COOKIE_NAME}={cast.owner.browser.session.session_key}"
    requests = [
        ("/api/v1/workloads/", "authorization", f"Bearer {cast.owner.token}", signed_in),
        ("/api/v1/workloads/", "authorization", "Bearer wrong", strangers),
        ("/api/agent/saves/", "authorization", "Bearer twa_wrong", strangers),
        ("/submit/", "cookie", cookie, signed_in),
        ("/submit/", "cookie", f"{settings.SESSION_COOKIE_NAME}=wrongwrongwrong", strangers),
    ]
    for path, header, value, _ in requests:
        headers = [(b"host", b"localhost"), (header.encode(), value.encode())]
        scope = {"type": "http", "method": "POST", "path": path, "headers": headers}
        [response] = at_once(lambda scope=scope: handler._respond_in_turn(scope, io.BytesIO(b"{}")))
        assert response.status_code < 500
    assert taken == [line for *_, line in requests]
