"""Keeps a watch on every cluster. It records nodes; for attempts it wakes workers and follows logs.

Of several watchers, one leads for each cluster. So a cluster that is down does not move the watch on the others.
"""

import logging
import threading
import time
from contextlib import nullcontext

from django.db import connection

from core.db.leader_election import LeaderElector
from core.tasks.periodic import STANDBY_SECONDS, PeriodicTask, borrowed_connection
from quotas.models import Cluster
from quotas.services.nodes import record_contact, record_nodes
from quotas.specs.node_reports import NodeReport
from workloads.backends.protocol import RotatingLogs
from workloads.lifecycle.dispatch import backend_of
from workloads.logs.following import following
from workloads.periodic import sweep

CLUSTER_CHECK_SECONDS = 5
GIVE_WAY_AFTER = 20  # seconds without reaching a cluster, which a standby perhaps can
GIVE_WAY_FOR = 4 * STANDBY_SECONDS
QUIET_SECONDS = 40  # for which a healthy watch on an idle cluster may have nothing to say

logger = logging.getLogger(__name__)


class Recorder:
    """The `Listener` for one cluster. Once it is stopping, what it hears is no longer its to record."""

    def __init__(self, cluster: Cluster, stopping: threading.Event) -> None:
        self.cluster, self.stopping = cluster, stopping
        self.has_word = False
        self.heard_at = time.monotonic()
        self.failing_since: float | None = None

    def nodes(self, reports: list[NodeReport]) -> None:
        with borrowed_connection():
            if not self.stopping.is_set() and (flipped := record_nodes(self.cluster, reports)):
                live = self.cluster.attempts.filter(check_at__isnull=False).values_list("key", "nodes")
                sweep.enqueue_attempts_by_key([key for key, nodes in live if flipped.intersection(nodes)])

    def attempts(self, keys: set[str]) -> None:
        with borrowed_connection():
            sweep.enqueue_attempts_by_key(keys)

    def contact(self, error: str) -> None:
        if self.stopping.is_set():
            return
        with borrowed_connection():
            record_contact(self.cluster, error)
        self.has_word, self.heard_at = True, time.monotonic()
        self.failing_since = (self.failing_since or self.heard_at) if error else None


class Watcher:
    def __init__(self, lifeline: LeaderElector | None = None) -> None:
        """Without a lifeline it has no rival."""
        self.lifeline = lifeline
        self.stopping = threading.Event()
        self.matching = PeriodicTask(
            self.match_clusters, STANDBY_SECONDS if lifeline else CLUSTER_CHECK_SECONDS, self.stopping
        )
        self.clusters: dict[str, Cluster] = {}  # these four are by the name of a cluster's lock
        self.watches: dict[str, Recorder] = {}
        self.threads: dict[str, threading.Thread] = {}
        self.gave_way_at: dict[str, float] = {}

    def start(self) -> None:
        self.matching.start()

    def await_first_word(self, seconds: float) -> None:
        """Returns once every cluster has answered or failed to, so that first requests meet real nodes."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and {each.has_word for each in list(self.watches.values())} != {True}:
            time.sleep(0.02)

    def stop(self) -> None:
        self.stopping.set()
        if self.matching.is_alive():
            self.matching.join(2)
        for recorder in list(self.watches.values()):
            recorder.stopping.set()
        for thread in list(self.threads.values()):
            thread.join(2)

    def leads(self, name: str) -> bool:
        return bool((recorder := self.watches.get(name)) and not recorder.stopping.is_set())

    def last_progress(self) -> dict[str, float]:
        """A watch that says why it cannot reach its cluster is doing its work."""
        working = [each for each in list(self.watches.values()) if not (each.failing_since or each.stopping.is_set())]
        moments = {f"the watch on {each.cluster.name}": each.heard_at + QUIET_SECONDS for each in working}
        return moments | ({"the list of clusters": at} if (at := self.matching.moved_at) else {})

    def match_clusters(self) -> None:
        self.clusters = {f"watch:{cluster.pk}:{cluster.context}": cluster for cluster in Cluster.objects.all()}
        now = time.monotonic()
        for name, recorder in list(self.watches.items()):
            if self.lifeline and now - (recorder.failing_since or now) > GIVE_WAY_AFTER:
                logger.warning("Cluster %s cannot be reached from here. A standby may try.", recorder.cluster.name)
                self.gave_way_at[name] = now
                self._end(name)
            elif name not in self.clusters or recorder.stopping.is_set() or not self.threads[name].is_alive():
                self._end(name)
        for name in self.clusters.keys() - self.watches.keys():
            if now - self.gave_way_at.get(name, float("-inf")) > GIVE_WAY_FOR:
                self._begin(name, self.clusters[name])

    def _begin(self, name: str, cluster: Cluster) -> None:
        backend = backend_of(cluster)
        if not (term := self.lifeline.lead(name) if self.lifeline else threading.Event()):
            return
        recorder = Recorder(cluster, term)

        def watch() -> None:
            try:
                with following(cluster, backend, term) if isinstance(backend, RotatingLogs) else nullcontext():
                    backend.watch(recorder, term)
            finally:
                connection.close()

        logger.info("This process watches cluster %s now.", cluster.name)
        self.threads[name] = threading.Thread(target=watch, name=f"cluster {cluster.name}", daemon=True)
        self.threads[name].start()
        self.watches[name] = recorder

    def _end(self, name: str) -> None:
        self.watches.pop(name).stopping.set()
        del self.threads[name]
        if self.lifeline:
            self.lifeline.resign(name)
