"""Runs the sweep's periodic tasks in the one process that is the leader."""

import logging
import threading
import time
from collections.abc import Iterable

from core.db.leader_election import LeaderElector
from core.tasks.periodic import STANDBY_SECONDS, PeriodicTask, PeriodicThread

SWEEP = "sweep"  # the name under which the leader is elected
_STOP_SECONDS = 2

logger = logging.getLogger(__name__)


class PeriodicRunner:
    """Gives every task its own thread, so that a slow task delays no other. Without an elector it always leads."""

    def __init__(self, tasks: Iterable[PeriodicTask], elector: LeaderElector | None = None) -> None:
        self.elector = elector
        self.stopping = threading.Event()
        self.threads = [PeriodicThread(task, self.stopping, may_run=self.leads) for task in tasks]
        self.leads_since = time.time()

    def leads(self) -> bool:
        return not self.elector or SWEEP in self.elector.terms

    def start(self) -> None:
        if self.elector:
            threading.Thread(target=self._campaign, args=[self.elector], name="campaign", daemon=True).start()
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        self.stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self.threads:
            thread.join(max(0, deadline - time.monotonic()))

    def last_progress(self) -> dict[str, float]:
        """When each running task last made progress. A task that runs seldom is allowed longer steps."""
        progress = {}
        for thread in self.threads:
            progressed_at = thread.progressed_at
            if progressed_at:
                progress[f"the periodic task {thread.name}"] = progressed_at + 2 * thread.task.interval_seconds
        return progress

    def _campaign(self, elector: LeaderElector) -> None:
        while not self.stopping.is_set():
            term_ended = elector.lead(SWEEP)
            if term_ended:
                self.leads_since = time.time()
                logger.info("This process runs the sweep now.")
                term_ended.wait()
                logger.warning("This process no longer runs the sweep, and stands by.")
            self.stopping.wait(STANDBY_SECONDS)
