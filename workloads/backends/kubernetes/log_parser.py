"""Resumes a pod's log exactly, although Kubernetes can only resume from a whole second, and notices gaps.

A kubelet serves only the log's current file. If a response lacks the last line that was read before, the file has been
rotated since, and whatever followed that line in the old file is lost.

Times in this module are nanoseconds since 1970.
"""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from workloads.backends.protocol import LogGap, LogSlice

SECOND = 10**9
_ROTATION_INTERVAL = 8 * SECOND  # a kubelet checks a log's size every 10 seconds, so no file spans less than this
_MAX_POLL_INTERVAL = 150 * SECOND  # a portal that is up reads a running container's log at least once a minute
_BACKLOG_BYTES = 1024 * 1024  # after so much output without a pause, a stream may have fallen behind
_SHORT_FRAGMENT_BYTES = 1000

_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")


@dataclass
class LogPosition:
    """How far a log has been read. Its text form is the cursor that the portal stores."""

    newest: int = 0  # the newest timestamp so far
    bytes_read: int = 0  # from the start of the line with that timestamp. 0 if no response needs to have that line
    empty_at: int = 0  # when a read last found that nothing was left and the current file was empty

    @classmethod
    def from_cursor(cls, cursor: str) -> "LogPosition":
        return cls(*map(int, cursor.split()))

    def __str__(self) -> str:
        if self.empty_at:
            return f"{self.newest} {self.bytes_read} {self.empty_at}"
        return f"{self.newest} {self.bytes_read}" if self.newest else ""


class LogParser:
    """Turns the responses to one or more requests for a log into slices."""

    def __init__(self, cursor: str, *, started_at: int = 0, clock: Callable[[], int] = time.time_ns) -> None:
        self.position = LogPosition.from_cursor(cursor)
        self._container_started_at = started_at
        self._clock = clock
        self._is_continuous = False  # the last response was read to its end, and the next was requested at once
        self.begin_response()

    def begin_response(self, *, follow: bool = False) -> dict[str, str]:
        """Resets the parser for a new response, and returns the query that asks for what is new."""
        self._requested_at = self._clock()
        self._is_following = follow
        self._line_timestamp = 0
        self._bytes_to_skip = self.position.bytes_read
        self._has_reached_cursor = False
        self._is_at_line_start = True
        self._fragment = b""
        self._is_flushing = False
        self._backlog_bytes = 0
        query = {"timestamps": "true"}
        if follow:
            query["follow"] = "true"
        if self.position.newest:
            query["sinceTime"] = f"{_to_datetime(self.position.newest):%Y-%m-%dT%H:%M:%SZ}"
        return query

    def feed(self, chunk: bytes, *, after_pause: bool = False) -> Iterator[LogSlice]:
        """Takes the next bytes of the response. `after_pause` says that the reader had to wait for them."""
        if after_pause:
            self._backlog_bytes = 0
        self._backlog_bytes += len(chunk)
        data = bytearray()
        gap = None
        for timestamp, text in self._split_lines(chunk):
            if timestamp is not None:
                next_gap = self._gap_before(timestamp)
                if next_gap:
                    if data or gap:
                        yield LogSlice(bytes(data), str(self.position), gap)
                        data.clear()
                    gap = next_gap
                self._start_line(timestamp)
            data += self._take_unread(text)
        if data or gap:
            yield LogSlice(bytes(data), str(self.position), gap)

    def end_poll(self, *, ended_at: datetime | None) -> Iterator[LogSlice]:
        """Ends a response that had the whole current file. `ended_at` is when the container ended, if it has."""
        yield from self._flush()
        position = self.position
        gap = None
        if not self._has_reached_cursor:
            if not position.newest:
                is_lost = False
                position.empty_at = self._requested_at
            elif position.empty_at:
                is_lost = bool(ended_at and ended_at > _to_datetime(position.empty_at + _ROTATION_INTERVAL))
            else:
                is_lost = bool(position.bytes_read)
            if is_lost:
                gap = LogGap(after=_to_datetime(position.newest), before=None)
                self.position = LogPosition(position.newest + 1)
        if gap or ended_at or not position.newest:
            yield LogSlice(b"", str(self.position), gap, is_last=bool(ended_at))

    def end_stream(self) -> Iterator[LogSlice]:
        """Ends a response that had nothing more to give. The next request must follow at once."""
        yield from self._flush()
        if self._has_reached_cursor:
            self._is_continuous = True
        elif self._is_continuous or not self.position.newest:
            self.position.empty_at = self._clock()
        yield LogSlice(b"", str(self.position))

    @property
    def error(self) -> str:
        """A kubelet reports a failure as text without a timestamp, in the body of a response that began well."""
        return "" if _TIMESTAMP.match(self._fragment) else self._fragment.decode(errors="replace").strip()

    def _flush(self) -> Iterator[LogSlice]:
        self._is_flushing = True
        yield from self.feed(b"")

    def _split_lines(self, chunk: bytes) -> Iterator[tuple[int | None, bytes]]:
        """Yields each line with its timestamp. The rest of a line that began in an earlier chunk or second has none."""
        text = self._fragment + chunk
        start = 0
        while start < len(text):
            end = text.find(b"\n", start) + 1 or len(text)
            has_newline = text.endswith(b"\n", start, end)
            match = _TIMESTAMP.match(text, start) if self._is_at_line_start else None
            # A short fragment may be half of a timestamp, or an error, so it waits for the end of its line.
            is_short_fragment = self._is_at_line_start and not has_newline and end - start < _SHORT_FRAGMENT_BYTES
            if is_short_fragment and not (match and self._is_flushing):
                break
            if match:
                nanoseconds = int((match[2] or b"").ljust(9, b"0"))
                yield _parse_seconds(match[1], match[3]) * SECOND + nanoseconds, text[match.end() : end]
            else:
                yield None, text[start:end]
            self._is_at_line_start = has_newline
            start = end
        self._fragment = text[start:]

    def _gap_before(self, timestamp: int) -> LogGap | None:
        """The output that may have been lost between the cursor and a line with this timestamp."""
        position = self.position
        if timestamp <= position.newest:
            return None
        skips_time = timestamp - position.newest >= _ROTATION_INTERVAL
        if self._has_reached_cursor:
            # A stream that is two rotations behind goes on with the current file, and skips the one between.
            may_be_behind = self._is_following and self._backlog_bytes >= _BACKLOG_BYTES
            is_lost = may_be_behind and skips_time and timestamp > self._requested_at + _ROTATION_INTERVAL
        elif not position.bytes_read:
            is_lost = self._may_have_missed_the_start(timestamp)
        elif position.empty_at:
            is_lost = not self._is_continuous and timestamp > position.empty_at + _ROTATION_INTERVAL
        elif self._is_continuous:
            # The last stream may have missed the rotation and stalled, and then a whole file may have come and gone.
            is_lost = skips_time and timestamp < self._requested_at - SECOND
        else:
            is_lost = True
        if not is_lost:
            return None
        after = _to_datetime(position.newest) if position.newest > 1 else None
        return LogGap(after=after, before=_to_datetime(timestamp))

    def _may_have_missed_the_start(self, timestamp: int) -> bool:
        """A start that was rotated away looks like a quiet one, so it counts as lost only if the portal was away."""
        watched_until = max(self._container_started_at, self.position.empty_at)
        was_away = bool(self._container_started_at) and self._requested_at - watched_until > _MAX_POLL_INTERVAL
        return was_away and not self.position.newest and timestamp > watched_until + _ROTATION_INTERVAL

    def _start_line(self, timestamp: int) -> None:
        self._line_timestamp = timestamp
        if timestamp >= self.position.newest:
            self._has_reached_cursor = True
        if timestamp > self.position.newest:
            self.position = LogPosition(timestamp)
            self._bytes_to_skip = 0

    def _take_unread(self, text: bytes) -> bytes:
        """Returns the part of the current line that has not been read before, and moves the position past it."""
        if not self._has_reached_cursor:
            return b""
        # Stdout and stderr are stamped apart. A line from an earlier second is not served again, so it is not counted.
        if self._line_timestamp // SECOND == self.position.newest // SECOND:
            skipped = min(self._bytes_to_skip, len(text))
            self._bytes_to_skip -= skipped
            text = text[skipped:]
            self.position.bytes_read += len(text)
        return text


def _to_datetime(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // SECOND, UTC)


@lru_cache(maxsize=64)
def _parse_seconds(date_and_time: bytes, zone: bytes) -> int:
    return int(datetime.fromisoformat((date_and_time + zone).decode()).timestamp())
