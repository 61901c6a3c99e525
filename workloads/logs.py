"""Copies output from the backend while it is there, and serves it from the copy.

So a byte's offset never changes, and a log survives rotation, a lost node and a deleted Job.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from tenants.locks import exclusive
from turnwell.errors import Invalid
from turnwell.quantities import counted, format_memory
from workloads.backends.protocol import BackendError
from workloads.models import Attempt, Log, Workload
from workloads.running.dispatch import backend_of, plan_of

LAUNCHER = "launcher"
PART = 256 * 1024  # part of the storage format: stored logs are found by it


@dataclass(frozen=True)
class Excerpt:
    start: int
    end: int
    is_complete: bool  # nothing will follow in this attempt
    chunks: Iterator[bytes]
    tail: bytes  # the last of it, up to a part


def member_of(workload: Workload, worker: str | None) -> int:
    """From a worker's number or `launcher`. Without either: the launcher if there is one, else worker 0."""
    if worker is None or worker == LAUNCHER:
        if worker and not workload.launcher:
            raise Invalid.at("worker", "This workload has no launcher.")
        return workload.workers if workload.launcher else 0
    if int(worker) >= workload.workers:
        raise Invalid.at("worker", f"This workload has {counted(workload.workers, 'worker')}, numbered from 0.")
    return int(worker)


def attempt_of(workload: Workload, number: int | None) -> Attempt | None:
    """The latest, unless one is named."""
    attempts = workload.attempts.select_related("pool", "cluster")
    run = attempts.filter(number=number).first() if number else attempts.last()
    if number and not run:
        raise Invalid.at("attempt", f"This workload has had {counted(attempts.count(), 'attempt')}.")
    return run


def read(attempt: Attempt, member: int, offset: int = 0, *, seconds: float = 2) -> Excerpt:
    """Like `saved`, after copying for so long."""
    if attempt.launched_at and not (attempt.ended_at or attempt.lost_since or attempt.cluster.error) and seconds > 0:
        with suppress(BackendError):  # what has been copied can still be read
            collect(attempt, member, seconds=seconds)
    return saved(attempt, member, offset)


def saved(attempt: Attempt, member: int, offset: int = 0) -> Excerpt:
    """A negative offset counts from the end."""
    log = attempt.logs.filter(worker=member).first() or Log(attempt=attempt, worker=member)
    start = max(0, log.size + offset) if offset < 0 else min(offset, log.size)
    return Excerpt(start, log.size, log.is_complete, _chunks(log, attempt.key, start), bytes(log.tail))


def collect(attempt: Attempt, worker: int, *, seconds: float) -> None:
    """Copies what is new, for about so long, unless somebody is at it already."""
    with exclusive(_lock(attempt, worker), wait=False) as held:
        if held:
            _copy(_log(attempt, worker), attempt, until=time.monotonic() + seconds)


def finish(attempt: Attempt, worker: int, *, readable: bool) -> None:
    with exclusive(_lock(attempt, worker)):
        log = _log(attempt, worker)
        if readable:
            _copy(log, attempt, until=float("inf"))
        Log.objects.filter(pk=log.pk).update(is_complete=True)


def discard(workload: Workload) -> None:
    for log in Log.objects.filter(attempt__workload=workload).select_related("attempt"):
        with exclusive(_lock(log.attempt, log.worker)):
            log.refresh_from_db(fields=["size"])
            Log.objects.filter(pk=log.pk).update(size=0, tail=b"", is_complete=True)
            for part in range(log.size // PART):
                default_storage.delete(_file(log.attempt.key, log.worker, part))


def _log(attempt: Attempt, worker: int) -> Log:
    return Log.objects.get_or_create(attempt=attempt, worker=worker)[0]


def _lock(attempt: Attempt, worker: int) -> str:
    return f"log:{attempt.pk}:{worker}"


def _file(key: str, worker: int, part: int) -> str:
    return f"logs/{key}/{worker}-{part:06}"


def _copy(log: Log, attempt: Attempt, until: float) -> None:
    if log.is_complete:
        return
    for piece in backend_of(attempt.cluster).read_log(plan_of(attempt), log.worker, log.cursor):
        data = piece.data
        if log.size + len(data) > settings.MAX_LOG_SIZE:
            note = f"\n[Turnwell keeps {format_memory(settings.MAX_LOG_SIZE)} of a worker's output, and no more.]\n"
            data, log.is_complete = data[: max(0, settings.MAX_LOG_SIZE - log.size)] + note.encode(), True
        # The files come first. One that the row does not count yet is simply written again.
        tail, part = bytes(log.tail) + data, log.size // PART
        while len(tail) >= PART:
            default_storage.save(_file(attempt.key, log.worker, part), ContentFile(tail[:PART]))
            tail, part = tail[PART:], part + 1
        log.tail, log.size, log.cursor = tail, log.size + len(data), piece.cursor
        log.save()
        if log.is_complete or time.monotonic() > until:
            return


def _chunks(log: Log, key: str, start: int) -> Iterator[bytes]:
    parts = log.size // PART
    for part in range(start // PART, parts):
        with default_storage.open(_file(key, log.worker, part)) as file:
            yield file.read()[max(0, start - part * PART) :]
    yield bytes(log.tail)[max(0, start - parts * PART) :]
