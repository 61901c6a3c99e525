"""Files the tail of a complete log: moves it out of the database, into the log's last file."""

import time
from contextlib import suppress

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db.models import QuerySet

from core.db.locks import exclusive
from workloads.logs import store
from workloads.logs.error_lines import SEARCHED_BYTES, find_error_line
from workloads.logs.reading import read_excerpt
from workloads.models import Log
from workloads.models.logs import HAS_TAIL_TO_FILE

_RUN_SECONDS = 10  # after which a task stops. The sweep enqueues the next.
_BATCH_SIZE = 100


def logs_to_file() -> QuerySet[Log]:
    """The logs that were completed while the storage was down, or by an earlier release."""
    return Log.objects.filter(HAS_TAIL_TO_FILE)


def file_tails() -> None:
    deadline = time.monotonic() + _RUN_SECONDS
    due = logs_to_file().select_related("attempt").defer("tail").order_by("pk")
    # While the storage is down, the tails stay readable in the database.
    with exclusive("filing logs", wait=False) as held, suppress(OSError):
        while held and time.monotonic() < deadline and (batch := list(due[:_BATCH_SIZE])):
            for log in batch:
                with exclusive(store.lock_name(log.attempt_id, log.worker)):
                    file_tail(log)


def file_tail(log: Log) -> None:
    """Also stores the log's error line, which later needs no file. The caller holds the log's lock."""
    still_due = logs_to_file().filter(pk=log.pk)
    row = still_due.values_list("size", "tail").first()
    if not row:
        return
    size, tail = row
    last_output = bytes(tail)[-SEARCHED_BYTES:]
    if len(last_output) < min(size, SEARCHED_BYTES):
        with suppress(FileNotFoundError):
            last_output = b"".join(read_excerpt(log.attempt, log.worker, -SEARCHED_BYTES).chunks)
    name = store.part_name(log.attempt.key, log.worker, size // store.PART_BYTES)
    default_storage.save(name, ContentFile(bytes(tail)))
    if not still_due.update(tail=b"", error_line=find_error_line(last_output)):  # The log has expired meanwhile.
        default_storage.delete(name)
