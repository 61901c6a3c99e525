"""The stored form of a log: whole parts are files, and the rest is the `tail` of its row."""

from collections.abc import Sequence
from datetime import timedelta

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.utils import timezone

from workloads.backends.protocol import LogSlice
from workloads.logs import markers
from workloads.models import Attempt, Log

PART = 256 * 1024  # part of the storage format: stored logs are found by it
BUSY_FOR = timedelta(minutes=10)  # how long a log that filled a part, or was rotated, is followed before others


def lock_name(attempt_id: int, worker: int) -> str:
    return f"log:{attempt_id}:{worker}"


def part_name(attempt_key: str, worker: int, part: int) -> str:
    return f"logs/{attempt_key}/{worker}-{part:06}"


def log_of(attempt: Attempt, worker: int) -> Log:
    return Log.objects.get_or_create(attempt=attempt, worker=worker)[0]


def head_size() -> int:
    """How much of its start a log keeps once it passes the size limit. The rest of the limit is for its end."""
    return settings.MAX_LOG_SIZE // 2


def parts_within(start: int, end: int) -> range:
    """The parts that hold no byte outside these offsets."""
    return range(-(-start // PART), end // PART)


def append(log: Log, attempt_key: str, slices: Sequence[LogSlice]) -> None:
    """Adds the slices in one write of the row. The caller holds the log's lock."""
    first_part = log.size // PART
    unfiled = bytearray(log.tail)
    for piece in slices:
        if piece.gap:
            unfiled += _on_a_new_line(markers.for_rotation(piece.gap), unfiled, first_part)
        unfiled += piece.data
    log.cursor = slices[-1].cursor
    log.has_its_end = slices[-1].is_last
    if len(unfiled) >= PART or any(piece.gap for piece in slices):
        log.busy_until = timezone.now() + BUSY_FOR
    _save(log, attempt_key, unfiled)


def complete(log: Log, attempt_key: str, *, has_lost_its_end: bool) -> None:
    """Records that nothing more will come. The caller holds the log's lock."""
    if not has_lost_its_end:
        Log.objects.filter(pk=log.pk).update(is_complete=True)
        return
    unfiled = bytearray(log.tail)
    unfiled += _on_a_new_line(markers.for_lost_end(), unfiled, log.size // PART)
    log.is_complete = True
    _save(log, attempt_key, unfiled)


def _on_a_new_line(marker: bytes, unfiled: bytearray, filed_parts: int) -> bytes:
    is_at_line_start = unfiled.endswith(b"\n") if unfiled else not filed_parts
    return marker if is_at_line_start else b"\n" + marker


def _save(log: Log, attempt_key: str, unfiled: bytearray) -> None:
    """`unfiled` is all that follows the log's last file."""
    first_part = log.size // PART
    new_parts = len(unfiled) // PART
    # The files come first. A file that the row does not count yet is simply written again.
    for index in range(new_parts):
        content = ContentFile(bytes(unfiled[index * PART : (index + 1) * PART]))
        default_storage.save(part_name(attempt_key, log.worker, first_part + index), content)
    log.size = first_part * PART + len(unfiled)
    log.tail = bytes(unfiled[new_parts * PART :])
    if log.size > settings.MAX_LOG_SIZE:
        if not log.omitted_to:
            log.omitted_from = head_size()
        log.omitted_to = max(log.omitted_to, log.size - (settings.MAX_LOG_SIZE - head_size()))
    # The follower's lease and the eraser's progress are written without the lock, so they are left alone here.
    written = ["size", "tail", "cursor", "has_its_end", "is_complete", "busy_until", "omitted_from", "omitted_to"]
    log.save(update_fields=written)
