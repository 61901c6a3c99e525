"""Watches every cluster: records its nodes, enqueues the attempts whose pods change, and follows their logs.

Each cluster has its own leader among the watchers, so a cluster that is down does not move the watch on the others.
"""

import logging
import threading
import time
from contextlib import nullcontext

from django.db import connection

from core.db.leader_election import LeaderElector
from core.tasks.periodic import STANDBY_SECONDS, PeriodicTask, PeriodicThread, borrowed_connection
from quotas.models import Cluster
from quotas.services.nodes import record_contact, record_nodes
from quotas.specs.node_reports import NodeReport
from workloads.backends.protocol import RotatingLogs
from workloads.lifecycle.dispatch import backend_of
from workloads.logs.following import following
from workloads.periodic import sweep

CLUSTER_CHECK_SECONDS = 5
RESIGN_AFTER_SECONDS = 20  # without reaching a cluster, which a standby may be able to reach
RESIGN_FOR_SECONDS = 4 * STANDBY_SECONDS
QUIET_SECONDS = 40  # for which a healthy watch on an idle cluster may report nothing
_STOP_SECONDS = 2

logger = logging.getLogger(__name__)


class ClusterListener:
    """Receives one cluster's watch. Once `stopping` is set another process may lead, so nothing more is recorded."""

    def __init__(self, cluster: Cluster, stopping: threading.Event) -> None:
        self.cluster = cluster
        self.stopping = stopping
        self.has_contact = False  # whether the cluster has answered yet, or failed to
        self.contact_at = time.monotonic()
        self.failing_since: float | None = None

    def on_nodes_changed(self, reports: list[NodeReport]) -> None:
        if self.stopping.is_set():
            return
        with borrowed_connection():
            changed_nodes = record_nodes(self.cluster, reports)
            if changed_nodes:
                live = self.cluster.attempts.filter(check_at__isnull=False).values_list("key", "nodes")
                sweep.enqueue_attempts_by_key([key for key, nodes in live if changed_nodes.intersection(nodes)])

    def on_attempts_changed(self, keys: set[str]) -> None:
        with borrowed_connection():
            sweep.enqueue_attempts_by_key(keys)

    def on_contact(self, error: str) -> None:
        if self.stopping.is_set():
            return
        with borrowed_connection():
            record_contact(self.cluster, error)
        self.has_contact = True
        self.contact_at = time.monotonic()
        if not error:
            self.failing_since = None
        elif not self.failing_since:
            self.failing_since = self.contact_at


class Watcher:
    """Keeps one watch thread for each cluster that this process leads. Without an elector it leads them all."""

    def __init__(self, elector: LeaderElector | None = None) -> None:
        self.elector = elector
        self.stopping = threading.Event()
        interval_seconds = STANDBY_SECONDS if elector else CLUSTER_CHECK_SECONDS
        sync = PeriodicTask("match_clusters", self.sync_watches, interval_seconds)
        self.sync_thread = PeriodicThread(sync, self.stopping)
        # The keys of these four are the names under which clusters' leaders are elected.
        self.clusters: dict[str, Cluster] = {}
        self.watches: dict[str, ClusterListener] = {}
        self.threads: dict[str, threading.Thread] = {}
        self.resigned_at: dict[str, float] = {}

    def start(self) -> None:
        self.sync_thread.start()

    def wait_for_first_contact(self, seconds: float) -> None:
        """Returns once every cluster has answered or failed to, so that the first requests meet real nodes."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            listeners = list(self.watches.values())
            if listeners and all(listener.has_contact for listener in listeners):
                return
            time.sleep(0.02)

    def stop(self) -> None:
        self.stopping.set()
        if self.sync_thread.is_alive():
            self.sync_thread.join(_STOP_SECONDS)
        for listener in list(self.watches.values()):
            listener.stopping.set()
        for thread in list(self.threads.values()):
            thread.join(_STOP_SECONDS)

    def leads(self, name: str) -> bool:
        listener = self.watches.get(name)
        return listener is not None and not listener.stopping.is_set()

    def last_progress(self) -> dict[str, float]:
        """For the liveness check. A watch that reports why it cannot reach its cluster is doing its work."""
        progress = {
            f"the watch on {listener.cluster.name}": listener.contact_at + QUIET_SECONDS
            for listener in list(self.watches.values())
            if not listener.failing_since and not listener.stopping.is_set()
        }
        synced_at = self.sync_thread.progressed_at
        if synced_at:
            progress["the list of clusters"] = synced_at
        return progress

    def sync_watches(self) -> None:
        """Stops the watches that have failed or are obsolete, and starts one for each cluster that lacks one."""
        self.clusters = {f"watch:{cluster.pk}:{cluster.context}": cluster for cluster in Cluster.objects.all()}
        now = time.monotonic()
        for name, listener in list(self.watches.items()):
            failing_seconds = now - (listener.failing_since or now)
            if self.elector and failing_seconds > RESIGN_AFTER_SECONDS:
                logger.warning("Cluster %s cannot be reached from here. A standby may try.", listener.cluster.name)
                self.resigned_at[name] = now
                self._stop_watch(name)
            elif name not in self.clusters or listener.stopping.is_set() or not self.threads[name].is_alive():
                self._stop_watch(name)
        for name in self.clusters.keys() - self.watches.keys():
            if now - self.resigned_at.get(name, float("-inf")) > RESIGN_FOR_SECONDS:
                self._start_watch(name, self.clusters[name])

    def _start_watch(self, name: str, cluster: Cluster) -> None:
        backend = backend_of(cluster)
        term_ended = self.elector.lead(name) if self.elector else threading.Event()
        if not term_ended:
            return
        listener = ClusterListener(cluster, stopping=term_ended)

        def watch() -> None:
            try:
                with following(cluster, backend, term_ended) if isinstance(backend, RotatingLogs) else nullcontext():
                    backend.watch(listener, term_ended)
            finally:
                connection.close()

        logger.info("This process watches cluster %s now.", cluster.name)
        self.threads[name] = threading.Thread(target=watch, name=f"cluster {cluster.name}", daemon=True)
        self.threads[name].start()
        self.watches[name] = listener

    def _stop_watch(self, name: str) -> None:
        self.watches.pop(name).stopping.set()
        del self.threads[name]
        if self.elector:
            self.elector.resign(name)
