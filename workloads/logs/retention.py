"""Empties logs, erases the files that no log needs any more, and lists those that a backup must keep."""

import time
from collections.abc import Iterator
from contextlib import suppress
from math import ceil, inf

from django.core.files.storage import FileSystemStorage, default_storage
from django.db import transaction
from django.db.models import F, Q, QuerySet, Value

from core.db.backup_lock import may_erase
from core.db.locks import exclusive
from turnwell.errors import Expired
from workloads.logs import store
from workloads.logs.store import PART_BYTES
from workloads.models import Log, Workload
from workloads.models.logs import LogChunk, LogPart

_LOGS_PER_BATCH = 100
_PARTS_PER_STEP = 200  # Progress is saved after erasing this many parts of a log.
_HAS_FILES_TO_ERASE = Q(stale_parts__gt=0) | Q(omitted_to__gt=F("erased_to"))


def require_kept(workload: Workload) -> None:
    expiry_message = workload.log_expiry
    if expiry_message:
        raise Expired(expiry_message)


def discard_logs(workload: Workload) -> None:
    """Empties a workload's logs under their locks, and erases their files."""
    logs = Log.objects.filter(attempt__workload=workload)
    for log_id, attempt_id, worker in logs.values_list("pk", "attempt", "worker"):
        with exclusive(store.lock_name(attempt_id, worker)):
            _empty(Log.objects.filter(pk=log_id))
    erase_parts(logs)


def empty_logs(workload_ids: list[int]) -> None:
    """Leaves the files to `erase_parts`. It takes no locks, so use `discard_logs` if a copy may be under way."""
    _empty(Log.objects.filter(attempt__workload__in=workload_ids))


def erase_parts(logs: QuerySet[Log] | None = None, *, seconds: float = inf) -> None:
    """Erases the files of emptied logs, and those that the size limit has left out, for about that many seconds."""
    due = (Log.objects.all() if logs is None else logs).filter(_HAS_FILES_TO_ERASE)
    due = due.defer("tail").annotate(attempt_key=F("attempt__key")).order_by("pk")
    deadline = time.monotonic() + seconds
    while (batch := list(due[:_LOGS_PER_BATCH])) and may_erase():
        for log in batch:
            if log.omitted_to > log.erased_to:
                _erase_omitted(log, log.attempt_key)
            else:
                _erase_emptied(log, log.attempt_key)
            if time.monotonic() > deadline:
                return


def stored_files(*, has_omissions: bool = True) -> Iterator[str]:
    """The name of every file that a log still needs. A backup of an older schema has no columns for omissions."""
    is_filed = Q(is_complete=True, tail=b"")  # Such a log also has a last file, which is shorter than a part.
    logs = Log.objects.filter(Q(size__gte=PART_BYTES) | is_filed).order_by("pk")
    logs = logs.annotate(
        omission_start=F("omitted_from") if has_omissions else Value(0),
        omission_end=F("omitted_to") if has_omissions else Value(0),
        is_filed=is_filed,
    )
    rows = logs.values_list("attempt__key", "worker", "size", "omission_start", "omission_end", "is_filed")
    for attempt_key, worker, size, omission_start, omission_end, has_last_file in rows.iterator():
        count = ceil(size / PART_BYTES) if has_last_file else size // PART_BYTES
        omitted = store.parts_within(omission_start, omission_end)
        kept = [*range(omitted.start), *range(omitted.stop, count)] if omitted else range(count)
        for part in kept:
            yield store.part_name(attempt_key, worker, part)


@transaction.atomic
def _empty(logs: QuerySet[Log]) -> None:
    logs.update(
        stale_parts=F("stale_parts") + (F("size") + PART_BYTES - 1) / PART_BYTES,
        is_complete=True,
        error_line="",
        size=0,
        tail=b"",
        chunked_size=0,
        chunk_count=0,
        carry_sealed="",
        withheld=0,
    )
    LogChunk.objects.filter(log__in=logs).delete()
    LogPart.objects.filter(log__in=logs).delete()


def _erase_omitted(log: Log, attempt_key: str) -> None:
    omitted = store.parts_within(log.omitted_from, log.omitted_to)
    remaining = range(max(omitted.start, log.erased_to // PART_BYTES), omitted.stop)
    parts = remaining[:_PARTS_PER_STEP]
    _delete_parts(attempt_key, log.worker, parts)
    # The last of them stays in the index, since it says with which line the log goes on.
    log.parts.filter(number__gte=omitted.start, number__lt=parts.stop - 1).delete()
    erased_to = parts.stop * PART_BYTES if len(parts) < len(remaining) else log.omitted_to
    Log.objects.filter(pk=log.pk, erased_to__lt=erased_to).update(erased_to=erased_to)


def _erase_emptied(log: Log, attempt_key: str) -> None:
    """Works from the last part down. It skips the omitted parts, which `_erase_omitted` has erased already."""
    omitted = store.parts_within(log.omitted_from, log.omitted_to)
    end = omitted.start if log.stale_parts - 1 in omitted else log.stale_parts
    start = max(0, end - _PARTS_PER_STEP)
    _delete_parts(attempt_key, log.worker, range(start, end))
    if isinstance(default_storage, FileSystemStorage):
        with suppress(OSError):  # The folder may still hold other workers' parts.
            default_storage.delete(f"logs/{attempt_key}")
    Log.objects.filter(pk=log.pk, stale_parts__gt=start).update(stale_parts=start)


def _delete_parts(attempt_key: str, worker: int, parts: range) -> None:
    for part in parts:
        default_storage.delete(store.part_name(attempt_key, worker, part))
