"""Turns the bytes that were written to one line into the text, and the colours, that a terminal would show."""

import re
from itertools import groupby
from typing import NamedTuple

from workloads.logs.lines.styles import PLAIN, Style, apply_codes

ERASE_TO_END = b"\x1b[K"
ERASE_LINE = b"\x1b[2K"
# A terminal's escape sequences: colours and cursor moves, links and titles, and the short ones such as ESC ( B.
# The last byte of each may be missing, since the program may not have written it yet.
ESCAPE = r"\x1b(?>\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)"
_DRAWS_KEPT = 16  # A progress bar's earlier draws lie hidden under these.
_MAX_COLUMN = 1000  # to which the cursor can jump beyond a line's end

_ESCAPES = re.compile(ESCAPE)
_CONTROLS = re.compile(rf"({ESCAPE}|\x08+|[\x00-\x07\x0a-\x1f\x7f-\x9f])")
_COMMAND = re.compile(r"\x1b\[([0-9]{0,9})([CDGK])")
_COLOUR = re.compile(r"\x1b\[([0-9;:]{0,100})m")
_OVERWRITES = re.compile(r"[\r\x08]|\x1b\[[0-9]*[CDGK]")


class Span(NamedTuple):
    text: str
    style: Style


def strip_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def last_draws(written: bytes) -> bytes:
    """Drops what a line that is drawn again and again no longer shows."""
    draws = written.rstrip(b"\r").rsplit(b"\r", _DRAWS_KEPT)
    return b"\r".join(draws[-_DRAWS_KEPT:])


def plain_text(written: bytes) -> str:
    text = written.decode(errors="replace")
    if not _OVERWRITES.search(text):
        return _CONTROLS.sub("", text)
    return "".join(_Line(text, PLAIN).characters)


def render(written: bytes, style: Style) -> tuple[list[Span], Style]:
    """`style` is the one in force at the line's start. Also returns the one in force at its end."""
    line = _Line(written.decode(errors="replace"), style)
    spans = []
    start = 0
    for span_style, cells in groupby(line.styles):
        end = start + len(list(cells))
        spans.append(Span("".join(line.characters[start:end]), span_style))
        start = end
    return spans, line.style


def style_after(written: bytes) -> Style:
    style = PLAIN
    for codes in _COLOUR.findall(written.decode(errors="replace")):
        style = apply_codes(style, codes)
    return style


class _Line:
    """One row of a terminal, which is as wide as its text."""

    def __init__(self, text: str, style: Style) -> None:
        self.characters: list[str] = []
        self.styles: list[Style] = []
        self.style = style
        self._column = 0
        pieces = _CONTROLS.split(text)
        self._write(pieces[0])
        for control, piece in zip(pieces[1::2], pieces[2::2], strict=True):
            self._obey(control)
            self._write(piece)

    def _write(self, text: str) -> None:
        if not text:
            return
        if self._column > len(self.characters):
            self._blank(len(self.characters), self._column)
        end = self._column + len(text)
        self.characters[self._column : end] = text
        self.styles[self._column : end] = [self.style] * len(text)
        self._column = end

    def _blank(self, start: int, end: int) -> None:
        self.characters[start:end] = " " * (end - start)
        self.styles[start:end] = [PLAIN] * (end - start)

    def _obey(self, control: str) -> None:
        """Ignores every control that neither moves along the line, nor erases, nor sets a colour."""
        if colour := _COLOUR.fullmatch(control):
            self.style = apply_codes(self.style, colour[1])
        elif control == "\r":
            self._column = 0
        elif control.startswith("\x08"):
            self._jump(self._column - len(control))
        elif command := _COMMAND.fullmatch(control):
            argument = int(command[1] or 0)
            match command[2]:
                case "C":
                    self._jump(self._column + (argument or 1))
                case "D":
                    self._jump(self._column - (argument or 1))
                case "G":
                    self._jump(argument - 1)
                case "K":
                    self._erase(argument)

    def _jump(self, column: int) -> None:
        self._column = max(0, min(column, max(len(self.characters), _MAX_COLUMN)))

    def _erase(self, mode: int) -> None:
        """Mode 0 erases from the cursor on, mode 1 up to the cursor, and mode 2 the whole line."""
        if mode == 1:
            self._blank(0, min(self._column + 1, len(self.characters), _MAX_COLUMN))
            return
        start = self._column if mode == 0 else 0
        del self.characters[start:]
        del self.styles[start:]
        self._jump(self._column)
