import socket
import threading

import pytest

from portal.live import hub
from portal.server.web_server import WebServer
from tests.support.waiting import eventually


class ThreadedServer:
    """The real web server, in this process. pytest's `live_server` is WSGI, under which no request waits."""

    def __init__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.server = WebServer([listener])
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self.server.serve_until, args=[self.stopping])
        self.thread.start()
        eventually(lambda: self.server.started)

    def stop(self):
        self.stopping.set()
        self.thread.join()

    def await_waits(self, count):
        eventually(lambda: len(hub.HUB.waits) == count, every=0.005)


@pytest.fixture
def server(cast, monkeypatch):
    monkeypatch.setattr(hub.HUB, "is_closed", False)
    monkeypatch.setattr(hub, "TICK_SECONDS", 0.02)
    server = ThreadedServer()
    yield server
    server.stop()
