"""Finds the lines of a log that say why its program failed."""

import time

from workloads.logs.error_lines import LAUNCHERS_ERROR, names_an_exception
from workloads.logs.lines.reader import Line, LineReader
from workloads.logs.lines.search import LineSearch, Match

_HEADER = "Traceback (most recent call last)"
_RECENT_LINES = 500  # An error among these last lines is taken for the cause, however the attempt ended.
_MAX_TRACEBACK_LINES = 500
_SEARCH_SECONDS = 1


def find_error(reader: LineReader, *, anywhere: bool) -> range | None:
    """A recent traceback, or else a recent line that names an exception, or else with `anywhere` the last traceback."""
    recent = reader.lines_up_to(None, _RECENT_LINES)
    traceback = _last_traceback(reader, recent)
    if traceback:
        return traceback
    for line in reversed(reader.read(recent)):
        if names_an_exception(line.text):
            return range(line.number, line.number + 1)
    return _last_traceback(reader, range(1, recent.start)) if anywhere else None


def _last_traceback(reader: LineReader, numbers: range) -> range | None:
    deadline = time.monotonic() + _SEARCH_SECONDS
    for section in LineSearch(reader, _HEADER, context=1, backward=True).sections(numbers):
        for match in section.matches:
            if match.line.number in reader.omitted_lines:
                continue
            last_line = _last_line_of(reader, match.line)
            if not _is_aftermath(match, last_line):
                return range(match.line.number, last_line.number + 1)
            if time.monotonic() > deadline:
                return None
        if time.monotonic() > deadline:
            break
    return None


def _last_line_of(reader: LineReader, header: Line) -> Line:
    """The frames are indented below the header, after any prefix such as `[rank0]: `. The exception is not."""
    following = reader.read(reader.lines_from(header.number + 1, _MAX_TRACEBACK_LINES))
    prefix = header.text.partition(_HEADER)[0]
    if following and not following[0].text.startswith(prefix):  # The header has followed a progress bar on its line.
        prefix = ""
    for line in following:
        text = line.text
        # rich draws a box round its frames.
        if text.startswith(prefix) and text[len(prefix) :][:1] not in ("", " ", "│", "╭", "╰"):
            return line
    return header


def _is_aftermath(match: Match, last_line: Line) -> bool:
    """Python prints tracebacks of its own as it shuts down, and torchrun adds one for its failed child."""
    is_ignored = any("Exception ignored" in line.text for line in match.before)
    return is_ignored or LAUNCHERS_ERROR in last_line.text
