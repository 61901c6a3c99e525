"""Reads a saved log from any offset. Offsets also count the bytes that the size limit has left out."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.core.files.storage import default_storage

from workloads.logs import markers, store
from workloads.logs.store import PART_BYTES
from workloads.models import Attempt, Log

LONGEST_LINE = 64 * 1024  # beyond which a line is taken for several


@dataclass(frozen=True)
class Excerpt:
    start: int
    end: int
    is_complete: bool  # nothing will follow in this attempt
    chunks: Iterator[bytes]
    omitted: int  # bytes between `start` and `end` for which `chunks` has a marker
    length: int | None  # of `chunks`; unknown if the size limit may take parts away while they are read
    needs_files: bool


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
        chunks=_chunks(log, unfiled, attempt.key, start, end, omitted),
        omitted=len(omitted),
        length=None if needs_files and _can_lose(log, log.size) else length,
        needs_files=needs_files,
    )


def _last_line_end(log: Log, unfiled: bytes) -> int:
    unfinished = len(unfiled) - unfiled.rfind(b"\n") - 1
    return log.size if log.is_complete or unfinished > LONGEST_LINE else log.size - unfinished


def _can_lose(log: Log, offset: int) -> bool:
    """Whether the size limit may leave out the byte at this offset after the row was read."""
    return not log.is_complete and offset >= (log.omitted_from if log.omitted_to else store.head_size())


def _chunks(log: Log, unfiled: bytes, attempt_key: str, start: int, end: int, omitted: range) -> Iterator[bytes]:
    if not omitted:
        yield from _span(log, unfiled, attempt_key, start, end)
        return
    if start < omitted.start:
        yield from _span(log, unfiled, attempt_key, start, omitted.start)
    yield markers.for_omission(len(omitted))
    yield from _span(log, unfiled, attempt_key, omitted.stop, end)


def _span(log: Log, unfiled: bytes, attempt_key: str, start: int, end: int) -> Iterator[bytes]:
    """Yields at least once."""
    filed = log.size - len(unfiled)
    position = start
    erased = 0
    while position < min(end, filed):
        part, skip = divmod(position, PART_BYTES)
        wanted = min(PART_BYTES - skip, end - position)
        position += wanted
        try:
            with default_storage.open(store.part_name(attempt_key, log.worker, part)) as file:
                data = file.read()[skip : skip + wanted]
        except FileNotFoundError:
            if not _can_lose(log, part * PART_BYTES):
                raise
            erased += wanted  # the worker has written on during a slow download
            continue
        yield (markers.for_omission(erased) if erased else b"") + data
        erased = 0
    rest = unfiled[max(0, start - filed) : max(0, end - filed)]
    yield (markers.for_omission(erased) if erased else b"") + rest


saved = read_excerpt  # MOVED
