"""Keeps streams open to running workers' logs, since only an open stream outlasts a node's rotation of the log.

Polls go on beside a stream. Both read the same bytes, so a stream saves only what lies beyond the stored size. The
stream's lease, `Log.followed_until`, tells a poll that finds the log rotated not to mark a gap. While somebody waits
for a log's output, its stream saves every second, and its readers need no poll. A stream's thread has a database
connection only while it saves.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

from django.db import DatabaseError, connection
from django.db.models import Case, When
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.periodic import PeriodicTask, PeriodicThread, borrowed_connection
from quotas.models import Cluster
from workloads.backends.protocol import BackendError, Denied, LogSlice, RotatingLogs
from workloads.lifecycle.dispatch import plan_of
from workloads.logs import store
from workloads.logs.masking import could_mask
from workloads.models import Log

MAX_STREAMS = 256  # for one cluster. Beyond that, watched logs come first, then the busiest, then the newest.
MAX_STREAMS_PER_NODE = 32  # A stream takes one of the kubelet's inotify instances, and Linux allows 128 by default.
SYNC_INTERVAL_SECONDS = 1
LEASE = timedelta(seconds=15)
SAVE_INTERVAL_SECONDS = 15
SAVE_THRESHOLD_BYTES = 1024 * 1024
_MAX_RETRY_SECONDS = 60

_connection_slots = threading.Semaphore(2)  # bounds the database connections that all streams use together

logger = logging.getLogger(__name__)


class _Superseded(Exception):
    """The stored log is complete, or this stream no longer continues it."""


class LogStream(threading.Thread):
    """Follows one log until its worker ends, the stream fails, or `stopping` is set."""

    def __init__(self, backend: RotatingLogs, log: Log) -> None:
        super().__init__(name=f"log {log.attempt.key}/{log.worker}", daemon=True)
        self.stopping = threading.Event()
        self.log_id = log.pk
        self._backend = backend
        self._plan = plan_of(log.attempt)
        self._lock_name = store.lock_name(log.attempt_id, log.worker)
        self._worker = log.worker
        self._cursor = log.cursor
        self._mutex = threading.Lock()  # guards the four attributes below
        self._pending: list[LogSlice] = []
        self._pending_offset = log.bytes_read  # where the first pending byte belongs in the log
        self._pending_size = 0
        self.saved_at = time.monotonic()

    def run(self) -> None:
        try:
            try:
                self._read()
            finally:
                self._save_until_done()
        except Denied as error:
            logger.warning("The log of %s cannot be followed, and is only polled: %s.", self._plan.key, error)
        except (BackendError, DatabaseError, OSError, _Superseded) as error:
            logger.debug("The stream of the log of %s has ended: %r", self._plan.key, error)
        finally:
            self._release_lease()

    def save(self) -> bool:
        """Saves the pending slices. Returns False if somebody else holds the log's lock."""
        with self._mutex:
            if self._pending:
                with exclusive(self._lock_name, wait=False) as held:
                    if not held:
                        return False
                    self._append_pending(Log.objects.defer("tail").get(pk=self.log_id))
            self.saved_at = time.monotonic()
            return True

    def _read(self) -> None:
        with closing(self._backend.follow_log(self._plan, self._worker, self._cursor)) as slices:
            for log_slice in slices:
                if self.stopping.is_set():
                    return
                is_empty = not (log_slice.data or log_slice.gap or log_slice.is_last)
                if is_empty and log_slice.cursor == self._cursor:
                    continue
                self._cursor = log_slice.cursor
                with self._mutex:
                    self._pending.append(log_slice)
                    self._pending_size += len(log_slice.data)
                if self._pending_size >= SAVE_THRESHOLD_BYTES:
                    self._save_until_done()

    def _save_until_done(self) -> None:
        while self._pending:
            with _connection_slots, borrowed_connection():
                if self.save():
                    return
            time.sleep(0.05)

    def _append_pending(self, log: Log) -> None:
        polled_bytes = log.bytes_read - self._pending_offset  # of the pending bytes, which polls have read meanwhile
        if log.is_complete or polled_bytes < 0:
            raise _Superseded
        if polled_bytes > self._pending_size:
            if any(log_slice.gap for log_slice in self._pending):
                raise _Superseded
            self._pending_offset += self._pending_size
        else:
            new_slices = _slices_after(self._pending, polled_bytes, log)
            if new_slices:
                store.append(log, self._plan.key, new_slices)
            self._pending_offset = log.bytes_read
        self._pending = []
        self._pending_size = 0

    def _release_lease(self) -> None:
        # The follower releases the lease of a stream that it stops. By now that lease may be another stream's.
        if not self.stopping.is_set():
            with _connection_slots, suppress(DatabaseError):  # Without a database, the lease runs out by itself.
                Log.objects.filter(pk=self.log_id).update(followed_until=None)
        connection.close()


def _slices_after(slices: list[LogSlice], polled_bytes: int, log: Log) -> list[LogSlice]:
    """Drops the first `polled_bytes` of the slices. Raises `_Superseded` unless the stored log ends with them."""
    overlap = bytearray()
    new_slices: list[LogSlice] = []
    for log_slice in slices:
        to_drop = polled_bytes - len(overlap)
        if not to_drop:
            new_slices.append(log_slice)
            continue
        if log_slice.gap:
            raise _Superseded
        overlap += log_slice.data[:to_drop]
        if len(log_slice.data) > to_drop:
            new_slices.append(replace(log_slice, data=log_slice.data[to_drop:]))
    expected = bytes(overlap[: max(0, len(overlap) - log.withheld)])
    stored = store.unfiled_bytes(log) if expected else b""
    compared_bytes = min(len(stored), len(expected))
    if compared_bytes and not could_mask(stored[-compared_bytes:], expected[-compared_bytes:]):
        raise _Superseded
    return new_slices


class LogFollower:
    """Chooses which of a cluster's logs have a stream. The watcher that leads the cluster runs `sync_streams`."""

    def __init__(self, cluster: Cluster, backend: RotatingLogs, stopping: threading.Event) -> None:
        self.cluster = cluster
        self.backend = backend
        self.stopping = stopping
        # The keys of these three are logs' ids.
        self.streams: dict[int, LogStream] = {}
        self._start_counts: Counter[int] = Counter()
        self._retry_at: dict[int, float] = {}
        self._lingering: list[LogStream] = []  # A stopped stream's thread lives until the cluster next sends data.

    def sync_streams(self) -> None:
        wanted_ids, watched_ids = self._logs_to_follow()
        self._drop_streams(set(wanted_ids))
        self._renew_leases()
        for log_id in wanted_ids:
            has_room = len(self._lingering) < MAX_STREAMS
            if log_id not in self.streams and has_room and self._retry_at.get(log_id, 0) <= time.monotonic():
                self._start_stream(log_id)
        for stream in list(self.streams.values()):
            is_due = stream.log_id in watched_ids or time.monotonic() - stream.saved_at >= SAVE_INTERVAL_SECONDS
            if is_due and not _try_saving(stream):
                self._stop_stream(stream)

    def stop(self) -> None:
        """Saves what has been read and releases the leases, so that the next watcher or a poll goes on at once."""
        try:
            with suppress(DatabaseError):
                for stream in list(self.streams.values()):
                    self._stop_stream(stream)
        finally:
            for stream in self.streams.values():
                stream.stopping.set()

    def _logs_to_follow(self) -> tuple[list[int], set[int]]:
        """Returns their ids, and the ids of those for whose output somebody waits."""
        running = Log.objects.filter(attempt__cluster=self.cluster, attempt__ended_at=None, is_complete=False)
        rows = (
            running.annotate(is_watched=Case(When(watched_until__gt=timezone.now(), then=True), default=False))
            .order_by("-is_watched", "-busy_until", "-pk")
            .values_list("pk", "worker", "attempt__nodes", "is_watched")
        )
        logs_per_node: Counter[str] = Counter()
        log_ids = []
        watched_ids = set()
        for log_id, worker, nodes, is_watched in rows[: 2 * MAX_STREAMS]:
            logs_per_node[nodes[worker]] += 1
            if logs_per_node[nodes[worker]] <= MAX_STREAMS_PER_NODE:
                log_ids.append(log_id)
            if is_watched:
                watched_ids.add(log_id)
        return log_ids[:MAX_STREAMS], watched_ids

    def _drop_streams(self, wanted_ids: set[int]) -> None:
        for log_id, stream in list(self.streams.items()):
            if not stream.is_alive():
                del self.streams[log_id]
            elif log_id not in wanted_ids:
                self._stop_stream(stream)
        self._lingering = [stream for stream in self._lingering if stream.is_alive()]
        for log_id in self._retry_at.keys() - wanted_ids:
            del self._retry_at[log_id]
            del self._start_counts[log_id]

    def _stop_stream(self, stream: LogStream) -> None:
        stream.stopping.set()
        self._lingering.append(self.streams.pop(stream.log_id))
        _try_saving(stream)
        Log.objects.filter(pk=stream.log_id).update(followed_until=None)

    def _renew_leases(self) -> None:
        """A lease that its stream has just released is null, and so is not renewed."""
        if self.streams:
            now = timezone.now()
            due = Log.objects.filter(pk__in=list(self.streams), followed_until__lt=now + LEASE / 2)
            due.update(followed_until=now + LEASE)

    def _start_stream(self, log_id: int) -> None:
        if self.stopping.is_set():
            return
        # The back-off counts from the start. So a stream that lasted restarts at once, and one that fails early waits.
        self._retry_at[log_id] = time.monotonic() + min(_MAX_RETRY_SECONDS, 2 ** self._start_counts[log_id])
        self._start_counts[log_id] = min(self._start_counts[log_id] + 1, 8)
        Log.objects.filter(pk=log_id).update(followed_until=timezone.now() + LEASE)
        log = Log.objects.select_related("attempt__workload__project", "attempt__pool").defer("tail").get(pk=log_id)
        self.streams[log_id] = LogStream(self.backend, log)
        self.streams[log_id].start()


@contextmanager
def following(cluster: Cluster, backend: RotatingLogs, stopping: threading.Event) -> Iterator[LogFollower]:
    """Follows the cluster's logs in other threads. Leaving the block sets `stopping`."""
    follower = LogFollower(cluster, backend, stopping)
    thread = PeriodicThread(PeriodicTask("sync_log_streams", follower.sync_streams, SYNC_INTERVAL_SECONDS), stopping)
    thread.start()
    try:
        yield follower
    finally:
        stopping.set()
        thread.join()
        follower.stop()


def _try_saving(stream: LogStream) -> bool:
    """Returns False if the stream has been superseded."""
    try:
        stream.save()
    except _Superseded:
        return False
    except OSError as error:  # The stream keeps what it has read, and tries again after the next interval.
        stream.saved_at = time.monotonic()
        logger.warning("A followed log could not be saved: %s", error.strerror)
    return True
