"""Follows a terminal's cursor up and down, to tell which line each byte of a log is written to."""

import re
from itertools import count
from typing import NamedTuple

from workloads.logs.lines.rendering import ERASE_LINE, ERASE_TO_END, strip_escapes

# The cursor can go back over this many lines. `LogPart.rewritten_lines` has a bit for each, so it cannot change.
SCREEN_LINES = 60
_MAX_COLUMN_BYTES = 2048

# Up, down, to the start of a later line, to the start of an earlier line, and erase the screen.
_MOVE = re.compile(rb"\x1b\[([0-9]{0,4})([ABEFJ])")
_MOVE_ENDS = [b"\x1b%c" % letter for letter in b"ABEFJ"]
_IRRELEVANT_BYTES = bytes(set(range(256)) - set(b"\x1bABEFJm"))
_UNFINISHED_MOVE = re.compile(rb"\x1b(?:\[[0-9]{0,4})?\Z")
_MAX_UNFINISHED_BYTES = 6
_START_OF_DRAW = re.compile(rb"[\r\n]|" + _MOVE.pattern)


class Position(NamedTuple):
    """What a screen must know to go on from the end of a part."""

    last_line: int = 1
    cursor_line: int = 1
    unfinished_move: bytes = b""


class Screen:
    """Collects the bytes that are written to each line. `rendering.py` makes text of them."""

    def __init__(self, position: Position) -> None:
        self.lines: dict[int, bytes | bytearray] = {}
        self.seek(position)

    def seek(self, position: Position) -> None:
        self._last_line, self._cursor_line, self._unfinished_move = position
        self._before_cursor = b""  # what has been written since the cursor was in the first column
        self._has_moved = False

    @property
    def position(self) -> Position:
        return Position(self._last_line, self._cursor_line, self._unfinished_move)

    def feed(self, data: bytes, *, is_whole_part: bool, follows_skipped_part: bool = False) -> None:
        """After a skipped part, the first bytes are the rest of a draw whose start is missing, and are dropped."""
        data = self._unfinished_move + data
        unfinished = _UNFINISHED_MOVE.search(data[-_MAX_UNFINISHED_BYTES:])
        self._unfinished_move = unfinished[0] if unfinished else b""
        data = data.removesuffix(self._unfinished_move)
        first_draw = _START_OF_DRAW.search(data)
        if follows_skipped_part and first_draw:
            data = data[first_draw.start() :]
        pieces = _MOVE.split(data) if _may_have_move(data) else [data]
        self._write(pieces[0])
        for digits, command, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            self._move(command, int(digits or 0))
            self._write(text)
        if is_whole_part and not first_draw:  # This bounds a line's length.
            self._write(b"\n")

    def _move(self, command: bytes, argument: int) -> None:
        if command == b"J":
            if argument == 0:  # The other forms clear the whole screen, but a log keeps what was there.
                self._erase_below()
            return
        if command in b"AF":
            self._cursor_line = max(self._cursor_line - (argument or 1), self._last_line - SCREEN_LINES + 1, 1)
        else:
            self._cursor_line = min(self._cursor_line + (argument or 1), self._last_line)
        if command in b"EF":
            self._before_cursor = b""
        self._has_moved = True

    def _erase_below(self) -> None:
        self._write_on_line(ERASE_TO_END)
        for number in range(self._cursor_line + 1, self._last_line + 1):
            self.lines[number] = ERASE_LINE

    def _write(self, text: bytes) -> None:
        pieces = text.split(b"\n")
        existing_count = self._last_line - self._cursor_line + 1
        self._write_on_line(pieces[0])
        for piece in pieces[1:existing_count]:
            self._cursor_line += 1
            self._before_cursor = b""
            self._has_moved = True
            self._write_on_line(piece)
        new_lines = pieces[existing_count:]
        if new_lines:
            self.lines.update(zip(count(self._last_line + 1), new_lines))
            self._last_line += len(new_lines)
            self._cursor_line = self._last_line
            self._before_cursor = new_lines[-1].rpartition(b"\r")[2][:_MAX_COLUMN_BYTES]
            self._has_moved = False

    def _write_on_line(self, text: bytes) -> None:
        if not text:
            return
        if not text.strip(b"\r"):  # This draws nothing, so the line must not count as rewritten.
            self._before_cursor = b""
            self._has_moved = True
            return
        line = self.lines.get(self._cursor_line, b"")
        if not isinstance(line, bytearray):
            line = bytearray(line)
            self.lines[self._cursor_line] = line
        if self._has_moved and not text.startswith(b"\r"):
            column = len(strip_escapes(self._before_cursor.decode(errors="replace")))
            line += b"\r\x1b[%dC" % column if column else b"\r"
        line += text
        self._has_moved = False
        self._before_cursor = (self._before_cursor + text).rpartition(b"\r")[2][:_MAX_COLUMN_BYTES]


def _may_have_move(data: bytes) -> bool:
    """Several times faster than `_MOVE`, which has to stop at each colour code."""
    ends = data.translate(None, _IRRELEVANT_BYTES)
    return any(end in ends for end in _MOVE_ENDS)
