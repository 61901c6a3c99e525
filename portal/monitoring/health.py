"""Whether a process is live and ready."""

import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Metric
from prometheus_client.registry import Collector

import turnwell
from core.db.leader_election import LeaderElector
from portal.monitoring.metrics import gauge, single_gauge


class Health(Collector):
    def __init__(self, process: str, elector: LeaderElector, stuck_after_seconds: float) -> None:
        self.process = process
        self.elector = elector
        self.stuck_after_seconds = stuck_after_seconds
        # A source maps each part that should be making progress to when it last did, on the monotonic clock.
        self.progress_sources: list[Callable[[], Mapping[str, float]]] = []
        # A check returns a sentence while the process is not ready, and otherwise an empty string.
        self.readiness_checks: list[Callable[[], str]] = []

    def liveness_errors(self) -> list[str]:
        """The faults that a restart would fix. Time during which the database was down does not count."""
        database_up_since = self.elector.up_since
        if not database_up_since:
            return []
        cutoff = time.monotonic() - self.stuck_after_seconds
        errors = []
        for source in self.progress_sources:
            for part, progress_at in source().items():
                if max(progress_at, database_up_since) < cutoff:
                    errors.append(f"No progress from {part}.")
        return errors

    def readiness_errors(self) -> list[str]:
        errors = [] if self.elector.up_since else ["The database cannot be reached."]
        errors += filter(None, (check() for check in self.readiness_checks))
        return errors + self.liveness_errors()

    def collect(self) -> Iterator[Metric]:
        yield gauge("process_info", "Always 1.", ["process", "version"], [(self.process, turnwell.__version__, 1)])
        yield gauge("live", "0 while /livez fails.", ["process"], [(self.process, not self.liveness_errors())])
        yield gauge("ready", "0 while /readyz fails.", ["process"], [(self.process, not self.readiness_errors())])
        yield single_gauge("database_up", "1 while this process reaches PostgreSQL.", bool(self.elector.up_since))
