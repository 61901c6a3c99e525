"""The index from a log's lines to its parts: a `LogPart` row for each whole part.

A writer adds the rows as it files the parts. A reader adds those that are missing, as in a log of an earlier release.
"""

from collections.abc import Iterable
from typing import NamedTuple

from workloads.logs.lines.layout import SCREEN_LINES, Position, Screen
from workloads.models import Log
from workloads.models.logs import LogPart


class Entry(NamedTuple):
    """The fields of a `LogPart`."""

    number: int
    last_line: int
    cursor_line: int
    rewritten_lines: int
    unfinished_move: bytes

    @property
    def position(self) -> Position:
        return Position(self.last_line, self.cursor_line, bytes(self.unfinished_move))


BEFORE_FIRST_PART = Entry(number=-1, last_line=1, cursor_line=1, rewritten_lines=0, unfinished_move=b"")


def entry_after(previous: Entry, data: bytes, *, is_whole_part: bool = True) -> Entry:
    screen = Screen(previous.position)
    screen.feed(data, is_whole_part=is_whole_part)
    end = screen.position
    return Entry(
        number=previous.number + 1,
        last_line=end.last_line,
        cursor_line=end.cursor_line,
        rewritten_lines=sum(1 << above for above in range(SCREEN_LINES) if previous.last_line - above in screen.lines),
        unfinished_move=end.unfinished_move,
    )


def entries_after(previous: Entry, parts: Iterable[bytes]) -> list[Entry]:
    entries = []
    for data in parts:
        previous = entry_after(previous, data)
        entries.append(previous)
    return entries


def entries_for_new_parts(log: Log, first_number: int, parts: list[bytes]) -> list[Entry]:
    """Returns none if an earlier part has no entry. The next reader then catches up."""
    if not parts:
        return []
    if first_number == 0:
        return entries_after(BEFORE_FIRST_PART, parts)
    previous = log.parts.filter(number=first_number - 1).values_list(*Entry._fields).first()
    return entries_after(Entry(*previous), parts) if previous else []


def load(log: Log, part_count: int, omitted: range) -> list[Entry]:
    """Of the omitted parts, only the last is needed. Its entry says where the lines go on."""
    rows = log.parts.filter(number__lt=part_count).exclude(number__gte=omitted.start, number__lt=omitted.stop - 1)
    return [Entry(*row) for row in rows.order_by("number").values_list(*Entry._fields)]


def save(log: Log, entries: list[Entry]) -> None:
    """Needs no lock, since whoever else indexes the same parts gets the same entries."""
    LogPart.objects.bulk_create([LogPart(log=log, **entry._asdict()) for entry in entries], ignore_conflicts=True)
