"""Reads any range of a log's lines, from only the parts that hold them."""

from bisect import bisect_left
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

from django.core.files.storage import FileSystemStorage, default_storage
from django.db import IntegrityError, transaction

from core.db.connections import release_connection
from workloads.logs import markers, store
from workloads.logs.lines import index
from workloads.logs.lines.index import Entry
from workloads.logs.lines.layout import SCREEN_LINES, Screen
from workloads.logs.lines.rendering import last_draws, plain_text
from workloads.logs.reading import read_part
from workloads.logs.store import PART_BYTES
from workloads.models import Attempt

PARTS_AT_ONCE = 32  # A read of more parts is cut short, and a search or the indexing fetches this many together.
_MAX_CACHED_PARTS = 3 * PARTS_AT_ONCE

_downloads = ThreadPoolExecutor(16, thread_name_prefix="log part")


class Line(NamedTuple):
    number: int
    written: bytes

    @property
    def text(self) -> str:
        return plain_text(self.written)


class Part(NamedTuple):
    before: Entry
    after: Entry
    is_omitted: bool  # It stands for all the parts that the size limit has left out.

    @property
    def number(self) -> int:
        return self.after.number

    @property
    def new_lines(self) -> range:
        return range(self.before.last_line + 1 if self.number else 1, self.after.last_line + 1)

    @property
    def first_written_line(self) -> int:
        return min(self.before.last_line + 1 - self.after.rewritten_lines.bit_length(), self.new_lines.start)


class LineReader:
    """One member's log, as it is when this is made. Reading fails with an OSError if the storage does."""

    def __init__(self, attempt: Attempt, member: int) -> None:
        self.member = member
        self.log, unfiled = store.read(attempt, member)
        self._read_part = partial(read_part, self.log, unfiled, attempt.key)
        self._last_part = self.log.size // PART_BYTES  # the only one that is not whole
        self._omitted = store.parts_within(self.log.omitted_from, self.log.omitted_to) or range(0)
        self._cache: dict[int, bytes] = {}
        self._screen: Screen | None = None
        self._parts_on_screen: set[int] = set()

    @cached_property
    def parts(self) -> list[Part]:
        """The parts that have a share in what is shown."""
        entries = [index.BEFORE_FIRST_PART, *self._whole_entries()]
        [last_data] = self.fetch([self._last_part])
        entries.append(index.entry_after(entries[-1], last_data, is_whole_part=False))
        parts = [
            Part(before, after, is_omitted=after.number in self._omitted or after.number > before.number + 1)
            for before, after in pairwise(entries)
        ]
        return _without_overdrawn(parts)

    @cached_property
    def line_count(self) -> int:
        """The line after the last line break counts only once it has text."""
        last_line = self.parts[-1].after.last_line
        [line] = self.read(range(last_line, last_line + 1))
        return last_line if line.text else last_line - 1

    @cached_property
    def omitted_lines(self) -> range:
        return next((part.new_lines for part in self.parts if part.is_omitted), range(0))

    @property
    def omission_marker(self) -> Line:
        return Line(self.omitted_lines[-1], markers.for_omitted_lines(self.omitted_lines))

    def read(self, numbers: range) -> list[Line]:
        """The omitted lines are replaced by one marker, which has the number of the last of them."""
        parts = self.parts_for(numbers)
        if not parts:
            return [self.omission_marker] if numbers and self.omitted_lines else []
        screen = self._screen_with(parts)
        omitted = self.omitted_lines
        lines = [Line(n, last_draws(bytes(screen.lines.get(n, b"")))) for n in numbers if n not in omitted]
        if omitted and omitted[-1] in numbers:
            lines.insert(bisect_left(lines, omitted[-1], key=lambda line: line.number), self.omission_marker)
        return lines

    def parts_for(self, numbers: range) -> list[Part]:
        """From the part that begins the first of these lines, to the last part that writes to any of them."""
        if not numbers:
            return []
        start = bisect_left(self.parts, numbers.start, key=lambda part: part.after.last_line)
        stop = start + 1
        for position in range(stop, len(self.parts)):
            part = self.parts[position]
            if part.before.last_line - SCREEN_LINES >= numbers[-1]:
                break
            if part.first_written_line <= numbers[-1]:
                stop = position + 1
        return [part for part in self.parts[start:stop] if not part.is_omitted]

    def lines_from(self, start: int, limit: int, end: int | None = None) -> range:
        """Up to `limit` lines from `start` on. They are fewer if they lie in too many parts."""
        stop = min(end or self.line_count, self.line_count) + 1
        if start in self.omitted_lines and start < stop:
            start = self.omitted_lines[-1]
            stop = max(stop, start + 1)
        numbers = range(start, min(start + limit, stop))
        while len(numbers) > 1 and len(self.parts_for(numbers)) > PARTS_AT_ONCE:
            numbers = numbers[: len(numbers) // 2]
        return numbers

    def lines_up_to(self, end: int | None, limit: int, start: int = 1) -> range:
        """Like `lines_from`, for the lines that end at `end`."""
        end = min(end or self.line_count, self.line_count)
        if end in self.omitted_lines[:-1]:
            end = self.omitted_lines.start - 1
        numbers = range(max(start, end + 1 - limit), end + 1)
        while len(numbers) > 1 and len(self.parts_for(numbers)) > PARTS_AT_ONCE:
            numbers = numbers[len(numbers) // 2 :]
        return numbers

    def first_line_changed_since(self, offset: int) -> int:
        """No line before this one has been written to since the log had that size."""
        number, length = divmod(min(offset, self.log.size), PART_BYTES)
        part, *later_parts = self.parts[bisect_left(self.parts, number, key=lambda part: part.number) :]
        if part.number == number and not part.is_omitted:
            [data] = self.fetch([number])
            before = index.entry_after(part.before, data[:length], is_whole_part=False)
            part = Part(before, index.entry_after(before, data[length:], is_whole_part=False), is_omitted=False)
        return min(part.before.last_line, *(changed.first_written_line for changed in (part, *later_parts)))

    def fetch(self, numbers: Iterable[int]) -> list[bytes]:
        """The bytes of those parts. A bucket is asked for several at once."""
        numbers = list(numbers)
        missing = [number for number in dict.fromkeys(numbers) if number not in self._cache]
        if missing and len(self._cache) + len(missing) > _MAX_CACHED_PARTS:
            self._cache = {number: self._cache[number] for number in numbers if number in self._cache}
        if len(missing) > 1 and not isinstance(default_storage, FileSystemStorage):
            release_connection()
            self._cache.update(zip(missing, _downloads.map(self._read_part, missing), strict=True))
        else:
            self._cache.update(zip(missing, map(self._read_part, missing), strict=True))
        return [self._cache[number] for number in numbers]

    def _screen_with(self, parts: list[Part]) -> Screen:
        """One request reads nearby lines several times, and laying out a part of progress bars is slow."""
        if self._screen and self._parts_on_screen.issuperset(part.number for part in parts):
            return self._screen
        screen = Screen(parts[0].before.position)
        next_number = parts[0].number
        for part, data in zip(parts, self.fetch(part.number for part in parts), strict=True):
            has_skipped = part.number != next_number
            if has_skipped:
                screen.seek(part.before.position)
            screen.feed(data, is_whole_part=part.number != self._last_part, follows_skipped_part=has_skipped)
            next_number = part.number + 1
        self._screen = screen
        self._parts_on_screen = {part.number for part in parts}
        return screen

    def _whole_entries(self) -> list[Entry]:
        """Indexes the parts that have no entry yet."""
        entries = index.load(self.log, self._last_part, self._omitted) if self._last_part else []
        last = entries[-1] if entries else index.BEFORE_FIRST_PART
        while last.number + 1 < self._last_part:
            start = last.number + 1
            if start in self._omitted:  # Nobody counted these lines before they were erased, so they count as one.
                added = [Entry(self._omitted[-1], last.last_line + 1, last.last_line + 1, 0, b"")]
            else:
                stop = self._omitted.start if start < self._omitted.start else self._last_part
                added = index.entries_after(last, self.fetch(range(start, stop)[:PARTS_AT_ONCE]))
            with suppress(IntegrityError), transaction.atomic():  # The workload may have been deleted meanwhile.
                index.save(self.log, added)
            entries += added
            last = added[-1]
        return entries


def _without_overdrawn(parts: list[Part]) -> list[Part]:
    """Drops the parts that only draw progress bars which later parts draw again. A day of those can fill 100 MB."""
    kept = [parts[-1]]
    drawn_later = 0
    starts_a_needed_draw = True
    for part in reversed(parts[:-1]):
        if part.new_lines or part.is_omitted:
            kept.append(part)
            drawn_later = 0
            starts_a_needed_draw = True
            continue
        is_needed = bool(part.after.rewritten_lines & ~drawn_later)
        if is_needed or starts_a_needed_draw:
            kept.append(part)
        drawn_later |= part.after.rewritten_lines
        starts_a_needed_draw = is_needed
    return kept[::-1]
