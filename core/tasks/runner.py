"""Runs the sweep's chores, in the one process that leads."""

import logging
import threading
import time
from collections.abc import Callable, Iterable

from core.db.leader_election import LeaderElector
from core.tasks.periodic import STANDBY_SECONDS, PeriodicTask

SWEEP = "sweep"

logger = logging.getLogger(__name__)


class PeriodicRunner:
    def __init__(
        self, chores: Iterable[tuple[Callable[[], object], float]], lifeline: LeaderElector | None = None
    ) -> None:
        """Without a lifeline it has no rival."""
        self.lifeline = lifeline
        self.stopping = threading.Event()
        self.chores = [PeriodicTask(job, seconds, self.stopping, self.leads) for job, seconds in chores]
        self.leads_since = time.time()

    def leads(self) -> bool:
        return not self.lifeline or SWEEP in self.lifeline.terms

    def start(self) -> None:
        if self.lifeline:
            threading.Thread(target=self._compete, args=[self.lifeline], name="compete", daemon=True).start()
        for chore in self.chores:
            chore.start()

    def stop(self) -> None:
        self.stopping.set()
        deadline = time.monotonic() + 2
        for chore in self.chores:
            chore.join(max(0, deadline - time.monotonic()))

    def last_progress(self) -> dict[str, float]:
        """A chore that runs seldom may take longer over a step."""
        return {f"the chore {each.name}": at + 2 * each.seconds for each in self.chores if (at := each.moved_at)}

    def _compete(self, lifeline: LeaderElector) -> None:
        while not self.stopping.is_set():
            if term := lifeline.lead(SWEEP):
                self.leads_since = time.time()
                logger.info("This process runs the sweep now.")
                term.wait()
                logger.warning("This process no longer runs the sweep, and stands by.")
            self.stopping.wait(STANDBY_SECONDS)
