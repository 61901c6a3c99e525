"""Whether a process gets on with its work. Time in which the database is away counts against nobody."""

import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Metric

import turnwell
from core.db.leader_election import LeaderElector
from portal.monitoring.metrics import gauge


class Health:
    def __init__(self, process: str, lifeline: LeaderElector, patience: float) -> None:
        self.process, self.lifeline, self.patience = process, lifeline, patience
        # Each gives what should be moving now, and the moment on the monotonic clock from which patience runs.
        self.progress: list[Callable[[], Mapping[str, float]]] = []
        self.needs: list[Callable[[], str]] = []  # each gives a sentence while something is lacking

    def stuck(self) -> list[str]:
        """What a restart would mend."""
        if not (up_since := self.lifeline.up_since):
            return []
        moments = [each for part in self.progress for each in part().items()]
        limit = time.monotonic() - self.patience
        return [f"No progress from {what}." for what, at in moments if max(at, up_since) < limit]

    def unready(self) -> list[str]:
        database = [] if self.lifeline.up_since else ["The database cannot be reached."]
        return [*database, *filter(None, (lack() for lack in self.needs)), *self.stuck()]

    def collect(self) -> Iterator[Metric]:
        yield gauge("process_info", "Always 1.", ["process", "version"], [(self.process, turnwell.__version__, 1)])
        yield gauge("live", "0 while /livez fails.", ["process"], [(self.process, not self.stuck())])
        yield gauge("ready", "0 while /readyz fails.", ["process"], [(self.process, not self.unready())])
        yield gauge("database_up", "1 while this process reaches PostgreSQL.", [], [(bool(self.lifeline.up_since),)])
