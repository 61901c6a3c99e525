"""The parts of a running portal. The demo runs them all in one process, and production each in its own."""

import _thread
import gc
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from turnwell.errors import Refusal


@contextmanager
def telling_of_the_database() -> Iterator[None]:
    """It can go away at any point of a command."""
    try:
        yield
    except Exception as error:
        from django.db import InterfaceError, OperationalError

        if not isinstance(error, InterfaceError | OperationalError):
            raise
        cause = str(error).partition("\n")[0]
        raise Refusal(f"The database cannot be used: {cause}") from None


def start_django(settings_module: str) -> None:
    import django
    from django.conf import settings
    from django.core.exceptions import ImproperlyConfigured
    from django.db import DatabaseError

    from portal.server import memory

    memory.share_one_heap()
    os.environ["DJANGO_SETTINGS_MODULE"] = settings_module
    try:
        django.setup()
        _try_database(settings.DATABASES["default"])
    except ImproperlyConfigured as error:
        raise Refusal(str(error)) from None
    except DatabaseError as error:
        raise Refusal(f"The database cannot be opened: {str(error).splitlines()[0]}") from None


def _try_database(config: dict[str, Any]) -> None:
    """Without the pool, which would keep trying and then hide the cause."""
    from django.db.utils import ConnectionHandler

    options = {key: value for key, value in config["OPTIONS"].items() if key != "pool"}
    probe = ConnectionHandler({"default": {**config, "OPTIONS": options}})["default"]
    probe.ensure_connection()
    probe.close()


def is_migrated() -> bool:
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())


def run_migrations() -> None:
    from django.core.management import call_command

    from core.db.locks import schema_lock

    with schema_lock():
        call_command("migrate", interactive=False, verbosity=0, skip_checks=True)


def listen(host: str, port: int, option: str = "--port") -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
        raise Refusal(f"Port {port} on {host} cannot be used: {cause}. Choose another with {option}.") from None


def settle_in() -> None:
    """Once all is imported. Or else each collection walks all of Django, and holds up other work for 100 ms."""
    gc.freeze()
    gc.set_threshold(50_000, 1, 1)  # seldom, but then in full, or large passes would pile up as garbage


def serve_web(
    listeners: list[socket.socket],
    trusted_proxies: str = "",
    stopping: threading.Event | None = None,
    *,
    on_start: Callable[[], None] = lambda: None,
    first_of_all: Callable[[], None] = lambda: None,
) -> None:
    """Returns on SIGINT or SIGTERM. It goes on serving until `first_of_all` is done."""
    import uvicorn
    from django.urls import get_resolver

    from portal.asgi import application
    from portal.server.header_limit import BoundedHeads
    from portal.server.proxies import behind_proxies
    from workloads.gateway.proxy import MAX_MESSAGE_BYTES

    get_resolver().check()  # imports every view now, not during the first request
    settle_in()
    for listener in listeners:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    config = uvicorn.Config(
        behind_proxies(application, trusted_proxies),
        log_config=None,
        access_log=False,  # it would hold sign-in links
        lifespan="off",
        http=BoundedHeads,
        ws="websockets-sansio",
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # an answer waits behind input that nobody is reading yet
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)

    stopping = stopping or threading.Event()

    def stop() -> None:
        stopping.wait()
        try:
            first_of_all()
        finally:
            server.should_exit = True

    server.capture_signals = nullcontext  # type: ignore[assignment]  # uvicorn would stop serving at once
    on_stop(stopping.set)
    threading.Thread(target=stop, daemon=True).start()
    on_start()
    server.run(listeners)


def on_stop(action: Callable[[], None]) -> None:
    """In a thread of its own, since the signal may come while the main one holds a lock that `action` needs."""
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: _thread.start_new_thread(action, ()))
