"""Reads a stored log from any offset. Offsets also count the bytes that the size limit has left out."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.core.files.storage import default_storage

from workloads.logs import markers, store
from workloads.logs.store import PART_BYTES
from workloads.models import Attempt, Log

MAX_LINE_BYTES = 64 * 1024  # A longer line is treated as several.


@dataclass(frozen=True)
class Excerpt:
    start: int
    end: int
    is_complete: bool  # Nothing more will follow in this attempt.
    chunks: Iterator[bytes]
    omitted: int  # the bytes between `start` and `end` in whose place `chunks` has a marker
    length: int | None  # of `chunks`, or None if the size limit may erase parts while they are being read
    needs_files: bool  # `chunks` will read from the storage.


def read_excerpt(attempt: Attempt, member: int, offset: int = 0, *, whole_lines: bool = False) -> Excerpt:
    """A negative offset counts from the end. With `whole_lines`, a line that is still being written is left out."""
    log, unfiled = store.read(attempt, member)
    start = max(0, log.size + offset) if offset < 0 else min(offset, log.size)
    end = max(start, _last_line_end(log, unfiled)) if whole_lines else log.size
    omitted = range(max(start, log.omitted_from), min(end, log.omitted_to))
    length = end - start
    if omitted:
        length += len(markers.for_omission(len(omitted))) - len(omitted)
    needs_files = start < log.size - len(unfiled)
    return Excerpt(
        start=start,
        end=end,
        is_complete=log.is_complete,
        chunks=_read_around(omitted, log, unfiled, attempt.key, start, end),
        omitted=len(omitted),
        length=None if needs_files and _may_become_omitted(log, log.size) else length,
        needs_files=needs_files,
    )


def read_part(log: Log, unfiled: bytes, attempt_key: str, number: int) -> bytes:
    """Takes what `store.read` has returned. The last part is shorter than the others, and may be empty."""
    start = number * PART_BYTES
    return b"".join(_read_range(log, unfiled, attempt_key, start, min(start + PART_BYTES, log.size)))


def _last_line_end(log: Log, unfiled: bytes) -> int:
    unfinished_bytes = len(unfiled) - unfiled.rfind(b"\n") - 1
    return log.size if log.is_complete or unfinished_bytes > MAX_LINE_BYTES else log.size - unfinished_bytes


def _may_become_omitted(log: Log, offset: int) -> bool:
    """Whether the size limit may leave out the byte at this offset, after the row was read."""
    head_size = log.omitted_from if log.omitted_to else store.head_size()
    return not log.is_complete and offset >= head_size


def _read_around(omitted: range, log: Log, unfiled: bytes, attempt_key: str, start: int, end: int) -> Iterator[bytes]:
    if not omitted:
        yield from _read_range(log, unfiled, attempt_key, start, end)
        return
    if start < omitted.start:
        yield from _read_range(log, unfiled, attempt_key, start, omitted.start)
    yield markers.for_omission(len(omitted))
    yield from _read_range(log, unfiled, attempt_key, omitted.stop, end)


def _read_range(log: Log, unfiled: bytes, attempt_key: str, start: int, end: int) -> Iterator[bytes]:
    """Yields at least once, so a caller can read the first chunk early."""
    filed_size = log.size - len(unfiled)
    position = start
    erased_bytes = 0
    while position < min(end, filed_size):
        part, offset_in_part = divmod(position, PART_BYTES)
        length = min(PART_BYTES - offset_in_part, end - position)
        position += length
        try:
            with default_storage.open(store.part_name(attempt_key, log.worker, part)) as file:
                data = file.read()[offset_in_part : offset_in_part + length]
        except FileNotFoundError:
            if not _may_become_omitted(log, part * PART_BYTES):
                raise
            erased_bytes += length  # The worker has written on during a slow download, and the part was erased.
            continue
        yield _after_marker(erased_bytes, data)
        erased_bytes = 0
    yield _after_marker(erased_bytes, unfiled[max(0, start - filed_size) : max(0, end - filed_size)])


def _after_marker(erased_bytes: int, data: bytes) -> bytes:
    return markers.for_omission(erased_bytes) + data if erased_bytes else data
