"""Lays text out in columns. rich does that too, but takes longer over it than the portal does to answer."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

GAP = 2
NARROWEST = 8


def laid_out(rows: Sequence[Sequence[str]], width: int | None) -> list[str]:
    """One text for each row. To fit `width`, the widest columns are folded, but never the first."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    if width:
        room = width - widths[0] - GAP * (len(widths) - 1)
        fitting = (most for most in range(width, NARROWEST, -1) if sum(min(each, most) for each in widths[1:]) <= room)
        most = next(fitting, NARROWEST)
        widths[1:] = [min(each, most) for each in widths[1:]]
    return [_row(row, widths) for row in rows]


def _row(cells: Sequence[str], widths: Sequence[int]) -> str:
    lines = zip_longest(*map(_folded, cells, widths), fillvalue="")
    padded = (zip(line, widths, strict=True) for line in lines)
    return "\n".join(
        "".join(part + " " * (width - _width(part) + GAP) for part, width in line).rstrip() for line in padded
    )


def _folded(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    return textwrap.wrap(text, width if _width(text) <= len(text) else width // 2, break_on_hyphens=False)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF") for each in text)
