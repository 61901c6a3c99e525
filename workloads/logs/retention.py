"""Which files of logs are kept, and the erasing of the others."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from django.core.files.storage import FileSystemStorage, default_storage
from django.db import transaction
from django.db.models import F, Q, QuerySet, Value

from core.db.backup_lock import may_erase
from core.db.locks import exclusive
from turnwell.errors import Expired
from workloads.logs import store
from workloads.logs.store import PART_BYTES
from workloads.models import Log, Workload
from workloads.models.logs import LogChunk

_ERASED_AT_ONCE = 200  # parts
_HAS_FILES_TO_ERASE = Q(stale_parts__gt=0) | Q(omitted_to__gt=F("erased_to"))


def require_kept(workload: Workload) -> None:
    if expiry := workload.log_expiry:
        raise Expired(expiry)


def discard_logs(workload: Workload) -> None:
    own = Log.objects.filter(attempt__workload=workload)
    for pk, attempt_id, worker in own.values_list("pk", "attempt", "worker"):
        with exclusive(store.lock_name(attempt_id, worker)):
            _empty(Log.objects.filter(pk=pk))
    erase_parts(own)


def empty_logs(workload_ids: list[int]) -> None:
    """Their files are left to `erase_parts`. A copy that is under way would undo this, which only `discard_logs` bars."""  # noqa: E501
    _empty(Log.objects.filter(attempt__workload__in=workload_ids))


def erase_parts(rows: QuerySet[Log] | None = None, *, seconds: float = float("inf")) -> None:
    """Erases, for about so long, the files of emptied logs and the files that the size limit has left out."""
    due = (Log.objects.all() if rows is None else rows).filter(_HAS_FILES_TO_ERASE)
    due = due.defer("tail").annotate(attempt_key=F("attempt__key")).order_by("pk")
    until = time.monotonic() + seconds
    while (batch := list(due[:100])) and may_erase():
        for log in batch:
            if log.omitted_to > log.erased_to:
                _erase_omitted(log, log.attempt_key)
            else:
                _erase_emptied(log, log.attempt_key)
            if time.monotonic() > until:
                return


def stored_files(*, has_omissions: bool = True) -> Iterator[str]:
    """The name of every part that a log still needs. An older database has no columns for what is omitted."""
    omission = (F("omitted_from"), F("omitted_to")) if has_omissions else (Value(0), Value(0))
    is_filed = Q(is_complete=True, tail=b"")  # then its last file may be shorter than a part
    rows = Log.objects.filter(Q(size__gte=PART_BYTES) | is_filed).order_by("pk")
    facts = rows.annotate(start=omission[0], end=omission[1], is_filed=is_filed)
    for key, worker, size, start, end, has_last_file in facts.values_list(
        "attempt__key", "worker", "size", "start", "end", "is_filed"
    ).iterator():
        parts = -(-size // PART_BYTES) if has_last_file else size // PART_BYTES
        omitted = store.parts_within(start, end)
        kept = chain(range(omitted.start), range(omitted.stop, parts)) if omitted else range(parts)
        yield from (store.part_name(key, worker, part) for part in kept)


@transaction.atomic
def _empty(rows: QuerySet[Log]) -> None:
    stale_parts = F("stale_parts") + (F("size") + PART_BYTES - 1) / PART_BYTES
    nothing = {"size": 0, "tail": b"", "chunked_size": 0, "chunk_count": 0, "carry_sealed": "", "withheld": 0}
    rows.update(stale_parts=stale_parts, is_complete=True, error_line="", **nothing)
    LogChunk.objects.filter(log__in=rows).delete()


def _erase_omitted(log: Log, attempt_key: str) -> None:
    omitted = store.parts_within(log.omitted_from, log.omitted_to)
    remaining = range(max(omitted.start, log.erased_to // PART_BYTES), omitted.stop)
    parts = remaining[:_ERASED_AT_ONCE]
    _delete(attempt_key, log.worker, parts)
    erased_to = parts.stop * PART_BYTES if len(parts) < len(remaining) else log.omitted_to
    Log.objects.filter(pk=log.pk, erased_to__lt=erased_to).update(erased_to=erased_to)


def _erase_emptied(log: Log, attempt_key: str) -> None:
    """Works from the last part down, and skips the omitted parts, which are erased first."""
    omitted = store.parts_within(log.omitted_from, log.omitted_to)
    end = omitted.start if log.stale_parts - 1 in omitted else log.stale_parts
    left = max(0, end - _ERASED_AT_ONCE)
    _delete(attempt_key, log.worker, range(left, end))
    if isinstance(default_storage, FileSystemStorage):
        with suppress(OSError):  # other workers' parts are still in the folder
            default_storage.delete(f"logs/{attempt_key}")
    Log.objects.filter(pk=log.pk, stale_parts__gt=left).update(stale_parts=left)


def _delete(attempt_key: str, worker: int, parts: range) -> None:
    for part in parts:
        default_storage.delete(store.part_name(attempt_key, worker, part))


discard = discard_logs  # MOVED

empty = empty_logs  # MOVED
