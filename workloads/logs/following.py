"""Keeps streams open to running workers' logs, since only an open stream outlasts a node's rotation of the log.

Polls go on beside a stream, and keep the log fresh for its readers. Both read the same bytes, so a follower saves
only what lies beyond the stored size. Its lease, `Log.followed_until`, tells a poll that finds the log rotated to
mark no gap. A stream's thread has a database connection only while it saves.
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
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.periodic import PeriodicTask, PeriodicThread, borrowed_connection
from quotas.models import Cluster
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import BackendError, Denied, LogSlice, RotatingLogs
from workloads.lifecycle.dispatch import plan_of
from workloads.logs import store
from workloads.logs.masking import could_mask
from workloads.models import Log

MAX_STREAMS = 256  # for one cluster. Beyond that, the busiest logs and then the newest are followed
MAX_STREAMS_PER_NODE = 32  # each takes one of the kubelet's inotify instances, of which Linux allows 128 by default
TICK_SECONDS = 1
LEASE = timedelta(seconds=15)
SAVE_INTERVAL_SECONDS = 15  # seconds
SAVE_THRESHOLD_BYTES = 1024 * 1024  # bytes
_LONGEST_RETRY = 60  # seconds

_saving = threading.Semaphore(2)  # bounds the database connections that all streams use together

logger = logging.getLogger(__name__)


class _Superseded(Exception):
    """The stored log is complete, or is no longer what this stream continues."""


class LogStream(threading.Thread):
    """Follows one log until its worker ends, the stream fails, or `stopping` is set."""

    def __init__(self, backend: RotatingLogs, log: Log) -> None:
        super().__init__(name=f"log {log.attempt.key}/{log.worker}", daemon=True)
        self.stopping = threading.Event()
        self.log_id = log.pk
        self._backend = backend
        self._plan: AttemptPlan = plan_of(log.attempt)
        self._lock_name = store.lock_name(log.attempt_id, log.worker)
        self._worker = log.worker
        self._cursor = log.cursor
        self._guard = threading.Lock()  # for the four below
        self._pending: list[LogSlice] = []
        self._pending_offset = log.bytes_read  # where the first pending byte belongs in the log
        self._pending_size = 0
        self.saved_at = time.monotonic()

    def run(self) -> None:
        try:
            try:
                self._read()
            finally:
                self._save_when_free()
        except Denied as error:
            logger.warning("The log of %s cannot be followed, and is only polled: %s.", self._plan.key, error)
        except (BackendError, DatabaseError, OSError, _Superseded) as error:
            logger.debug("The stream of the log of %s has ended: %r", self._plan.key, error)
        finally:
            self._give_up_lease()

    def save(self) -> bool:
        """Saves what is pending. Returns False if somebody else is writing the log now."""
        with self._guard:
            if self._pending:
                with exclusive(self._lock_name, wait=False) as held:
                    if not held:
                        return False
                    self._append_pending(Log.objects.defer("tail").get(pk=self.log_id))
            self.saved_at = time.monotonic()
            return True

    def _read(self) -> None:
        with closing(self._backend.follow_log(self._plan, self._worker, self._cursor)) as slices:
            for piece in slices:
                if self.stopping.is_set():
                    return
                if not (piece.data or piece.gap or piece.is_last) and piece.cursor == self._cursor:
                    continue
                self._cursor = piece.cursor
                with self._guard:
                    self._pending.append(piece)
                    self._pending_size += len(piece.data)
                if self._pending_size >= SAVE_THRESHOLD_BYTES:
                    self._save_when_free()

    def _save_when_free(self) -> None:
        while self._pending:
            with _saving, borrowed_connection():
                if self.save():
                    return
            time.sleep(0.05)

    def _append_pending(self, log: Log) -> None:
        polled = log.bytes_read - self._pending_offset  # how many of the pending bytes polls have read meanwhile
        if log.is_complete or polled < 0:
            raise _Superseded
        if polled > self._pending_size:
            if any(piece.gap for piece in self._pending):
                raise _Superseded
            self._pending_offset += self._pending_size
        else:
            if fresh := _beyond(self._pending, polled, log):
                store.append(log, self._plan.key, fresh)
            self._pending_offset = log.bytes_read
        self._pending = []
        self._pending_size = 0

    def _give_up_lease(self) -> None:
        if not self.stopping.is_set():  # or else that is done, and the lease may be another stream's by now
            with _saving, suppress(DatabaseError):  # without a database, the lease runs out by itself
                Log.objects.filter(pk=self.log_id).update(followed_until=None)
        connection.close()


def _beyond(slices: list[LogSlice], polled: int, log: Log) -> list[LogSlice]:
    """What follows the first `polled` bytes of the slices, which must be the bytes that the stored log ends with."""
    overlap = bytearray()
    fresh: list[LogSlice] = []
    for piece in slices:
        missing = polled - len(overlap)
        if not missing:
            fresh.append(piece)
            continue
        if piece.gap:
            raise _Superseded
        overlap += piece.data[:missing]
        if len(piece.data) > missing:
            fresh.append(replace(piece, data=piece.data[missing:]))
    expected = bytes(overlap[: max(0, len(overlap) - log.withheld)])
    stored = store.unfiled_of(log) if expected else b""
    compared = min(len(stored), len(expected))
    if compared and not could_mask(stored[-compared:], expected[-compared:]):
        raise _Superseded
    return fresh


class LogFollower:
    """Chooses which of a cluster's logs have a stream. The watcher that leads the cluster runs `tend_streams`."""

    def __init__(self, cluster: Cluster, backend: RotatingLogs, stopping: threading.Event) -> None:
        self.cluster = cluster
        self.backend = backend
        self.stopping = stopping
        self.streams: dict[int, LogStream] = {}  # these three are by the log's id
        self._starts: Counter[int] = Counter()
        self._retry_at: dict[int, float] = {}
        self._lingering: list[LogStream] = []  # a stopped stream's thread lasts until it next hears from the cluster

    def tend_streams(self) -> None:
        wanted = self._wanted()
        self._drop_streams(set(wanted))
        self._renew_leases()
        for log_id in wanted:
            has_room = len(self._lingering) < MAX_STREAMS
            if log_id not in self.streams and has_room and self._retry_at.get(log_id, 0) <= time.monotonic():
                self._start_stream(log_id)
        for stream in list(self.streams.values()):
            if time.monotonic() - stream.saved_at >= SAVE_INTERVAL_SECONDS and not _try_saving(stream):
                self._stop_stream(stream)

    def stop(self) -> None:
        """Saves what has been read and gives up the leases, so that the next watcher or a poll goes on at once."""
        try:
            with suppress(DatabaseError):
                for stream in list(self.streams.values()):
                    self._stop_stream(stream)
        finally:
            for stream in self.streams.values():
                stream.stopping.set()

    def _wanted(self) -> list[int]:
        running = Log.objects.filter(attempt__cluster=self.cluster, attempt__ended_at=None, is_complete=False)
        rows = running.order_by("-busy_until", "-pk").values_list("pk", "worker", "attempt__nodes")
        on_node: Counter[str] = Counter()
        wanted = []
        for log_id, worker, nodes in rows[: 2 * MAX_STREAMS]:
            on_node[nodes[worker]] += 1
            if on_node[nodes[worker]] <= MAX_STREAMS_PER_NODE:
                wanted.append(log_id)
        return wanted[:MAX_STREAMS]

    def _drop_streams(self, wanted: set[int]) -> None:
        for log_id, stream in list(self.streams.items()):
            if not stream.is_alive():
                del self.streams[log_id]
            elif log_id not in wanted:
                self._stop_stream(stream)
        self._lingering = [stream for stream in self._lingering if stream.is_alive()]
        for log_id in self._retry_at.keys() - wanted:
            del self._retry_at[log_id], self._starts[log_id]

    def _stop_stream(self, stream: LogStream) -> None:
        stream.stopping.set()
        self._lingering.append(self.streams.pop(stream.log_id))
        _try_saving(stream)
        Log.objects.filter(pk=stream.log_id).update(followed_until=None)

    def _renew_leases(self) -> None:
        """A lease that its stream has just given up is None, and so is not renewed."""
        if self.streams:
            now = timezone.now()
            due = Log.objects.filter(pk__in=list(self.streams), followed_until__lt=now + LEASE / 2)
            due.update(followed_until=now + LEASE)

    def _start_stream(self, log_id: int) -> None:
        if self.stopping.is_set():
            return
        # A stream that lasted is started again at once. One that keeps ending early is tried less and less often.
        self._retry_at[log_id] = time.monotonic() + min(_LONGEST_RETRY, 2 ** self._starts[log_id])
        self._starts[log_id] = min(self._starts[log_id] + 1, 8)
        Log.objects.filter(pk=log_id).update(followed_until=timezone.now() + LEASE)
        log = Log.objects.select_related("attempt__workload__project", "attempt__pool").defer("tail").get(pk=log_id)
        self.streams[log_id] = LogStream(self.backend, log)
        self.streams[log_id].start()


@contextmanager
def following(cluster: Cluster, backend: RotatingLogs, stopping: threading.Event) -> Iterator[LogFollower]:
    """Follows the cluster's logs in other threads. Leaving the block sets `stopping`."""
    follower = LogFollower(cluster, backend, stopping)
    ticker = PeriodicThread(PeriodicTask("tend_streams", follower.tend_streams, TICK_SECONDS), stopping)
    ticker.start()
    try:
        yield follower
    finally:
        stopping.set()
        ticker.join()
        follower.stop()


def _try_saving(stream: LogStream) -> bool:
    """Returns whether the stream is still of use."""
    try:
        stream.save()
    except _Superseded:
        return False
    except OSError as error:  # the stream keeps what it has read, and tries again
        stream.saved_at = time.monotonic()
        logger.warning("A followed log could not be saved: %s", error.strerror)
    return True
