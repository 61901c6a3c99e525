"""What production's four long-lived commands share: their connections, their monitor port, and their end."""

import functools
import logging
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import click

from portal.commands import processes

_KEEPALIVES = {"idle": 10, "interval": 5, "count": 3}


@dataclass(frozen=True)
class Monitoring:
    host: str
    port: int | None
    patience: int

    @property
    def pulse_seconds(self) -> float | None:
        """How often an idle process proves that it could work. Never, if nobody can ask."""
        return min(5, self.patience / 4) if self.port else None


def monitored(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--monitor-port", type=click.IntRange(1, 65535), help="Serve /livez, /readyz and /metrics here.")
    @click.option("--monitor-host", default="127.0.0.1", show_default=True, help="The address for that port.")
    @click.option(
        "--stuck-after",
        type=click.IntRange(1, 86400),
        default=120,
        show_default=True,
        metavar="SECONDS",
        help="Without progress for this long, /livez fails.",
    )
    @functools.wraps(command)
    def run(monitor_host: str, monitor_port: int | None, stuck_after: int, **options: Any) -> None:
        command(Monitoring(monitor_host, monitor_port, stuck_after), **options)

    return run


def fit_connections(most: int) -> None:
    """Before the first query. Keepalives at both ends free the threads and the locks that wait on a vanished peer."""
    from django.conf import settings

    options: Any = settings.DATABASES["default"]["OPTIONS"]
    # The pool doubles its pause between tries for as long as it keeps trying.
    options["pool"] |= {"max_size": most, "reconnect_timeout": 2}
    options.setdefault("tcp_user_timeout", 25_000)
    for name, value in _KEEPALIVES.items():
        options.setdefault(f"keepalives_{name}", value)
    if given := options.get("options"):  # where it has been emptied, a pooler takes none
        ours = [f"-c tcp_keepalives_{name}={value}" for name, value in _KEEPALIVES.items()]
        options["options"] = " ".join([*ours, "-c tcp_user_timeout=25000", given])


class Process:
    def __init__(self, name: str, monitoring: Monitoring) -> None:
        from core.db.leader_election import LeaderElector
        from portal.monitoring.health import Health
        from portal.monitoring.metrics import new_registry

        host, port = monitoring.host, monitoring.port
        self.listener = processes.listen(host, port, "--monitor-port") if port else None
        self.lifeline, self.registry, self.stopping = LeaderElector(), new_registry(), threading.Event()
        self.health: Health = Health(name, self.lifeline, monitoring.patience)
        self.health.needs.append(lambda: "It is stopping." if self.stopping.is_set() else "")
        self.measure(self.health)
        logging.captureWarnings(True)
        processes.on_stop(self.stopping.set)
        self.lifeline.start()

    def measure(self, *collectors: Any) -> None:
        for collector in collectors:
            self.registry.register(collector)

    def announce(self, line: str) -> None:
        """Once its parts have been started."""
        from django.conf import settings

        from portal.monitoring.server import Monitor

        if self.listener:
            Monitor(self.listener, self.health, self.registry).start()
        if settings.LOG_FORMAT == "json":
            logging.getLogger("turnwell.start").info(line)
        else:
            click.echo(line, err=True)


def end(status: int = 0) -> NoReturn:
    """Waits for no thread, since one may be in a call to something that is down. All work is safe to cut short."""
    sys.stderr.flush()
    os._exit(status)
