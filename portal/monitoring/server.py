"""Serves /livez, /readyz and /metrics on threads of their own. No response waits for the database or the broker."""

import logging
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest

from portal.monitoring.health import Health

MAX_CONNECTIONS = 32

logger = logging.getLogger(__name__)


class MonitorServer(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, health: Health, registry: CollectorRegistry) -> None:
        super().__init__(listener.getsockname(), _MonitorHandler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.health = health
        self.registry = registry
        self._connections: dict[socket.socket, None] = {}  # an ordered set, oldest first

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 60}, name="monitor", daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Beyond the limit this closes the oldest connection, so that idle ones cannot make a probe fail."""
        self._connections[request] = None
        for oldest in list(self._connections)[:-MAX_CONNECTIONS]:
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().shutdown_request(request)


class _MonitorHandler(BaseHTTPRequestHandler):
    server: MonitorServer
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError):  # the caller has disconnected
            super().handle()

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/livez":
                errors = self.server.health.liveness_errors()
                if errors:
                    logger.warning("This process is stuck, and should be restarted. %s", " ".join(errors))
                self._respond_to_probe(errors)
            case "/readyz":
                self._respond_to_probe(self.server.health.readiness_errors())
            case "/metrics":
                self._respond(200, generate_latest(self.server.registry), media_type="text/plain; version=0.0.4")
            case _:
                self._respond(404, b"This port serves /livez, /readyz and /metrics.\n")

    do_HEAD = do_GET

    def _respond_to_probe(self, errors: list[str]) -> None:
        if errors:
            self._respond(503, "".join(f"{error}\n" for error in errors).encode())
        else:
            self._respond(200, b"ok\n")

    def _respond(self, status: int, body: bytes, media_type: str = "text/plain") -> None:
        self.send_response_only(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass
