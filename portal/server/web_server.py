"""Runs the ASGI application under uvicorn."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from django.core.signals import request_started
from django.db import close_old_connections, reset_queries
from django.urls import get_resolver

from portal.asgi import application
from portal.live.hub import HUB
from portal.server.header_limit import HeaderLimitProtocol
from portal.server.proxies import behind_proxies
from workloads.gateway.proxy import MAX_MESSAGE_BYTES


class WebServer(uvicorn.Server):
    def __init__(self, listeners: list[socket.socket], trusted_proxies: str = "") -> None:
        get_resolver().check()  # imports every view here, instead of during the first request
        # These would cost each request another crossing to its thread, and have nothing to do: every request returns
        # its connection, and no queries are logged.
        request_started.disconnect(close_old_connections)
        request_started.disconnect(reset_queries)
        self.listeners = listeners
        for listener in listeners:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            behind_proxies(application, trusted_proxies),
            log_config=None,
            access_log=False,  # it would hold sign-in links
            lifespan="off",
            http=HeaderLimitProtocol,
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            ws_ping_timeout=None,  # a pong can wait behind input that nobody is reading yet
            server_header=False,
            proxy_headers=False,
            reset_contextvars=True,  # or a request that read a body would leak its context into the connection's next
            timeout_graceful_shutdown=3,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command handles signals itself. uvicorn would stop serving before `before_exit` has run."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        HUB.close()
        await super().shutdown(sockets)

    def serve_until(self, stopping: threading.Event, before_exit: Callable[[], None] = lambda: None) -> None:
        """Requests are still served while `before_exit` runs."""

        def stop() -> None:
            stopping.wait()
            try:
                before_exit()
            finally:
                self.should_exit = True

        threading.Thread(target=stop, daemon=True).start()
        self.run(self.listeners)
