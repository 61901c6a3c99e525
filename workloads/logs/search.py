"""Picks a log's lines by the text that a reader sees in them."""

import re
from collections.abc import Iterable, Iterator

from workloads.logs import markers
from workloads.logs.reading import LONGEST_LINE

# A terminal's control sequences: colours and cursor moves, links and titles, and the short ones such as ESC ( B.
# static/turnwell/log.js hides the same ones.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")


def matching_lines(chunks: Iterable[bytes], search: str, label: str) -> Iterator[bytes]:
    """Yields the lines that have the text, each after the label. Markers always match: the text may be in their gap."""
    prefix = label.encode()
    wanted = _searchable(search)

    def picked(lines: Iterable[bytes]) -> bytes:
        return b"".join(
            b"%s%s\n" % (prefix, line)
            for line in lines
            if not wanted or wanted in _searchable(line.decode(errors="replace")) or line.startswith(markers.PREFIX)
        )

    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        if len(unfinished) > LONGEST_LINE:
            lines.append(unfinished)
            unfinished = b""
        yield picked(lines)
    yield picked([unfinished] if unfinished else [])


def _searchable(text: str) -> str:
    return (_ESCAPES.sub("", text) if "\x1b" in text else text).casefold()
