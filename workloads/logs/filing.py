"""Moves the tail of a complete log out of the database, into the log's last file."""

import time
from contextlib import suppress

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db.models import QuerySet

from core.db.locks import exclusive
from workloads.logs import store
from workloads.logs.error_lines import SEARCHED, error_line_in
from workloads.logs.reading import read_excerpt
from workloads.models import Log
from workloads.models.logs import HAS_TAIL_TO_FILE

_SECONDS = 10  # for which one task works. The sweep sends the next
_BATCH = 100


def logs_to_file() -> QuerySet[Log]:
    """Those that ended while the storage was away, and those of an earlier release."""
    return Log.objects.filter(HAS_TAIL_TO_FILE)


def file_tails() -> None:
    until = time.monotonic() + _SECONDS
    due = logs_to_file().select_related("attempt").defer("tail").order_by("pk")
    # While the storage is away, the tails stay readable where they are.
    with exclusive("filing logs", wait=False) as held, suppress(OSError):
        while held and time.monotonic() < until and (batch := list(due[:_BATCH])):
            for log in batch:
                with exclusive(store.lock_name(log.attempt_id, log.worker)):
                    file_tail(log)


def file_tail(log: Log) -> None:
    """The caller holds the log's lock."""
    unchanged = logs_to_file().filter(pk=log.pk)
    row = unchanged.values_list("size", "tail").first()
    if not row:
        return
    size, tail = row
    end = bytes(tail)[-SEARCHED:]
    if len(end) < min(size, SEARCHED):
        with suppress(FileNotFoundError):
            end = b"".join(read_excerpt(log.attempt, log.worker, -SEARCHED).chunks)
    name = store.part_name(log.attempt.key, log.worker, size // store.PART_BYTES)
    default_storage.save(name, ContentFile(bytes(tail)))
    if not unchanged.update(tail=b"", error_line=error_line_in(end)):  # it has expired meanwhile
        default_storage.delete(name)
