"""Filters a log's lines by the text that a reader sees in them, ignoring case and a terminal's control sequences."""

from collections.abc import Iterable, Iterator

from workloads.logs import markers
from workloads.logs.lines.rendering import strip_escapes
from workloads.logs.lines.search import candidate_pattern
from workloads.logs.reading import MAX_LINE_BYTES


def matching_lines(chunks: Iterable[bytes], search: str, label: str) -> Iterator[bytes]:
    """Yields the lines that contain the text, each after the label."""
    prefix = label.encode()
    wanted = _searchable(search)
    pattern = candidate_pattern(wanted) if wanted else None

    def matches(line: bytes) -> bool:
        # A marker always matches, since the text may be in the output that is missing there.
        return not wanted or wanted in _searchable(line.decode(errors="replace")) or line.startswith(markers.PREFIX)

    def join_matches(block: bytes) -> bytes:
        """Most blocks have no match, and the pattern tells that without a look at each line."""
        if pattern and markers.PREFIX not in block and not pattern.search(_casefold(block)):
            return b""
        return b"".join(b"%s%s\n" % (prefix, line) for line in block.split(b"\n") if matches(line))

    unfinished = b""
    for chunk in chunks:
        block, line_break, unfinished = (unfinished + chunk).rpartition(b"\n")
        found = join_matches(block) if line_break else b""
        if len(unfinished) > MAX_LINE_BYTES:
            found += join_matches(unfinished)
            unfinished = b""
        yield found
    yield join_matches(unfinished) if unfinished else b""


def _casefold(data: bytes) -> bytes:
    return data.lower() if data.isascii() else data.decode(errors="replace").casefold().encode()


def _searchable(text: str) -> str:
    return strip_escapes(text).casefold()
