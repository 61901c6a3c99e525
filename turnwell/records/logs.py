"""Records of a log's lines."""

from turnwell.records.base import Record


class LogLine(Record):
    """A line as a terminal would show it, without colours or control codes."""

    number: int
    text: str


class LogMatch(LogLine):
    """A line that a search has found, with the lines around it."""

    worker: str
    before: list[LogLine]
    after: list[LogLine]
