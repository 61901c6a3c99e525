"""Lays text out in columns. rich could do this, but takes longer over it than the portal takes to respond."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

COLUMN_GAP = 2
MIN_COLUMN_WIDTH = 8


def format_table(rows: Sequence[Sequence[str]], max_width: int | None) -> list[str]:
    """One text for each row. To fit `max_width`, the widest columns wrap, but the first column never does."""
    first_width, *other_widths = [max(map(_display_width, column)) for column in zip(*rows, strict=True)]
    if max_width:
        room = max_width - first_width - COLUMN_GAP * len(other_widths)
        cap = max(max_width, MIN_COLUMN_WIDTH)
        while cap > MIN_COLUMN_WIDTH and sum(min(width, cap) for width in other_widths) > room:
            cap -= 1
        other_widths = [min(width, cap) for width in other_widths]
    return [_format_row(row, [first_width, *other_widths]) for row in rows]


def _format_row(cells: Sequence[str], widths: Sequence[int]) -> str:
    lines = []
    for parts in zip_longest(*map(_wrap, cells, widths), fillvalue=""):
        lines.append("".join(map(_pad, parts, widths)).rstrip())
    return "\n".join(lines)


def _pad(text: str, width: int) -> str:
    return text + " " * (width - _display_width(text) + COLUMN_GAP)


def _wrap(text: str, width: int) -> list[str]:
    if _display_width(text) <= width:
        return [text]
    has_wide_characters = _display_width(text) > len(text)
    return textwrap.wrap(text, width // 2 if has_wide_characters else width, break_on_hyphens=False)


def _display_width(text: str) -> int:
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
