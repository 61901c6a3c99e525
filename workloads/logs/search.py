"""Filters a log's lines by the text that a reader sees in them, ignoring case and a terminal's control sequences."""

import re
from collections.abc import Iterable, Iterator

from workloads.logs import markers
from workloads.logs.reading import MAX_LINE_BYTES

# A terminal's control sequences: colours and cursor moves, links and titles, and the short ones such as ESC ( B.
# static/turnwell/log.js hides the same ones.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")


def matching_lines(chunks: Iterable[bytes], search: str, label: str) -> Iterator[bytes]:
    """Yields the lines that contain the text, each after the label."""
    prefix = label.encode()
    wanted = _searchable(search)

    def matches(line: bytes) -> bool:
        # A marker always matches, since the text may be in the output that is missing there.
        return not wanted or wanted in _searchable(line.decode(errors="replace")) or line.startswith(markers.PREFIX)

    def join_matches(lines: Iterable[bytes]) -> bytes:
        return b"".join(b"%s%s\n" % (prefix, line) for line in lines if matches(line))

    unfinished = b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        if len(unfinished) > MAX_LINE_BYTES:
            lines.append(unfinished)
            unfinished = b""
        yield join_matches(lines)
    yield join_matches([unfinished] if unfinished else [])


def _searchable(text: str) -> str:
    if "\x1b" in text:
        text = _ESCAPES.sub("", text)
    return text.casefold()
