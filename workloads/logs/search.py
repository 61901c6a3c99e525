"""Filters a log's lines by the text that a reader sees in them, ignoring case and a terminal's control sequences."""

from collections.abc import Iterable, Iterator

from workloads.logs import markers
from workloads.logs.lines.rendering import strip_escapes
from workloads.logs.reading import MAX_LINE_BYTES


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
    return strip_escapes(text).casefold()
