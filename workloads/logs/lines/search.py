"""Finds the lines that show a text, in any letter case.

Laying out and rendering a million lines would take many seconds. So a pattern first runs over each part's bytes, and
only the lines of a part that may hold the text are rendered.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from workloads.logs.lines.reader import PARTS_AT_ONCE, Line, LineReader
from workloads.logs.lines.rendering import ESCAPE

_SEAM_BYTES = 4096  # on each side of the border between two parts, for a match that crosses it


class Match(NamedTuple):
    line: Line
    before: list[Line]
    after: list[Line]


class Section(NamedTuple):
    """The lines that one part begins. A caller can stop after any section, and so bound its time."""

    numbers: range
    matches: Iterator[Match]


class LineSearch:
    def __init__(self, reader: LineReader, text: str, *, context: int = 0, backward: bool = False) -> None:
        self._reader = reader
        self._text = text.lower()
        self._pattern = candidate_pattern(text)
        self._context = context
        self._step = -1 if backward else 1
        self._has_candidate: dict[int, bool] = {}  # by part

    def sections(self, numbers: range) -> Iterator[Section]:
        stop = min(numbers.stop, self._reader.line_count + 1)
        new_lines = (part.new_lines for part in self._reader.parts[:: self._step])
        overlaps = (range(max(lines.start, numbers.start), min(lines.stop, stop)) for lines in new_lines)
        sections = [overlap for overlap in overlaps if overlap]
        for start in range(0, len(sections), PARTS_AT_ONCE):
            batch = sections[start : start + PARTS_AT_ONCE]
            parts = [[part.number for part in self._reader.parts_for(section)] for section in batch]
            needed = dict.fromkeys(number for section_parts in parts for number in section_parts)
            self._reader.fetch(list(needed)[: PARTS_AT_ONCE + 1])
            for section, section_parts in zip(batch, parts, strict=True):
                yield Section(section, self._matches_in(section, section_parts))

    def _matches_in(self, section: range, part_numbers: list[int]) -> Iterator[Match]:
        if section[-1] in self._reader.omitted_lines:  # Their marker always matches, since they may have the text.
            if section[-1] == self._reader.omitted_lines[-1]:
                yield Match(self._reader.omission_marker, before=[], after=[])
            return
        if not self._may_hold_text(part_numbers):
            return
        stop = min(section.stop + self._context, self._reader.line_count + 1)
        lines = self._reader.read(range(max(1, section.start - self._context), stop))
        for position in range(len(lines))[:: self._step]:
            line = lines[position]
            if self._pattern.search(line.written.lower()) and line.number in section and self._shows_text(line):
                before = lines[max(0, position - self._context) : position]
                yield Match(line, before, after=lines[position + 1 : position + 1 + self._context])

    def _shows_text(self, line: Line) -> bool:
        return self._text in line.text.lower()

    def _may_hold_text(self, part_numbers: list[int]) -> bool:
        parts = self._reader.fetch(part_numbers)
        for number, data in zip(part_numbers, parts, strict=True):
            if number not in self._has_candidate:
                self._has_candidate[number] = bool(self._pattern.search(data.lower()))
        seams = (earlier[-_SEAM_BYTES:] + later[:_SEAM_BYTES] for earlier, later in pairwise(parts))
        is_within_a_part = any(self._has_candidate[number] for number in part_numbers)
        return is_within_a_part or any(self._pattern.search(seam.lower()) for seam in seams)


def candidate_pattern(text: str) -> re.Pattern[bytes]:
    """Matches the text in lower-cased bytes, with any escape sequences between its characters."""
    first, *others = (_character_pattern(character) for character in text)
    # A branch that starts with a literal fails several times faster than an optional repetition would.
    escapes = b"%s(?:%s)*" % (ESCAPE.encode(), ESCAPE.encode())
    return re.compile(first + b"".join(b"(?:%s|%s%s)" % (other, escapes, other) for other in others))


def _character_pattern(character: str) -> bytes:
    """`bytes.lower` changes only ASCII, so any other letter needs each of its cases."""
    forms = sorted({re.escape(form.encode().lower()) for form in (character, character.lower(), character.upper())})
    return forms[0] if len(forms) == 1 else b"(?:%s)" % b"|".join(forms)
