"""Resumes a pod's log exactly, although Kubernetes can only resume from a whole second, and notices gaps.

A kubelet serves only the log's current file. If a reply lacks the last line that was read before, the file has been
rotated since, and whatever followed that line in the old file is lost.
"""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache

from workloads.backends.protocol import LogGap, LogSlice

SECOND = 10**9  # times here are in nanoseconds since 1970
_ROTATION_INTERVAL = 8 * SECOND  # a kubelet looks at a log's size every 10 seconds, so no file spans less than this
_ABSENCE = 150 * SECOND  # a running container's log is read at least once a minute
_BACKLOG = 1024 * 1024  # bytes that came without a pause, after which a stream may have fallen behind

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_SHORT_PIECE = 1000  # bytes


@dataclass
class Position:
    """A log's cursor."""

    newest: int = 0  # the newest stamp so far
    taken: int = 0  # bytes read from the start of the line with that stamp. 0 if no reply needs to have that line
    empty_at: int = 0  # when a stream last found that all was read and the current file was empty

    @classmethod
    def of(cls, cursor: str) -> "Position":
        return cls(*map(int, cursor.split()))

    def __str__(self) -> str:
        if self.empty_at:
            return f"{self.newest} {self.taken} {self.empty_at}"
        return f"{self.newest} {self.taken}" if self.newest else ""


class LogParser:
    """Turns the replies to one or more requests for a log into slices."""

    def __init__(self, cursor: str, *, started_at: int = 0, clock: Callable[[], int] = time.time_ns) -> None:
        self.position = Position.of(cursor)
        self._started_at = started_at  # the container
        self._clock = clock
        self._is_continuous = False  # the last reply was read up to its end, and the next is asked for at once
        self.begin_reply()

    def begin_reply(self, *, follow: bool = False) -> dict[str, str]:
        """Returns the query that asks for what is new."""
        self._asked_at = self._clock()
        self._stamp = 0
        self._skip = self.position.taken
        self._has_reached = False  # the reply has come to the cursor
        self._at_line_start = True
        self._held = b""
        self._is_ending = False
        self._backlog = 0
        self._follows = follow
        query = {"timestamps": "true"}
        if follow:
            query["follow"] = "true"
        if self.position.newest:
            query["sinceTime"] = f"{_moment(self.position.newest):%Y-%m-%dT%H:%M:%SZ}"
        return query

    def feed(self, chunk: bytes, *, after_pause: bool = False) -> Iterator[LogSlice]:
        """Takes the next bytes of the reply. `after_pause` says that the reader had to wait for them."""
        self._backlog = (0 if after_pause else self._backlog) + len(chunk)
        data = bytearray()
        gap = None
        for stamp, text in self._lines(chunk):
            if stamp is not None:
                if next_gap := self._gap_before(stamp):
                    if data or gap:
                        yield LogSlice(bytes(data), str(self.position), gap)
                        data.clear()
                    gap = next_gap
                self._note_stamp(stamp)
            data += self._take(text)
        if data or gap:
            yield LogSlice(bytes(data), str(self.position), gap)

    def end_poll(self, *, ended_at: datetime | None) -> Iterator[LogSlice]:
        """Ends a reply that had the whole current file. `ended_at` is when the container ended, if it has."""
        yield from self._flush()
        position = self.position
        gap = None
        if not self._has_reached:
            if not position.newest:
                is_lost = False
                position.empty_at = self._asked_at
            elif position.empty_at:
                is_lost = bool(ended_at and ended_at > _moment(position.empty_at + _ROTATION_INTERVAL))
            else:
                is_lost = bool(position.taken)
            if is_lost:
                gap = LogGap(after=_moment(position.newest) if position.newest else None, before=None)
                self.position = Position(position.newest + 1)
        if gap or ended_at or not position.newest:
            yield LogSlice(b"", str(self.position), gap, is_last=bool(ended_at))

    def end_stream(self) -> Iterator[LogSlice]:
        """Ends a reply that had nothing more to give. The next request must follow at once."""
        yield from self._flush()
        if self._has_reached:
            self._is_continuous = True
        elif self._is_continuous or not self.position.newest:
            self.position.empty_at = self._clock()
        yield LogSlice(b"", str(self.position))

    @property
    def error(self) -> str:
        """A kubelet reports a failure as text without a stamp, in the body of a reply that began well."""
        return "" if _STAMP.match(self._held) else self._held.decode(errors="replace").strip()

    def _may_have_missed_the_start(self, stamp: int) -> bool:
        """A start that was rotated away looks like a quiet one, so this counts only after the portal was away."""
        watched_until = max(self._started_at, self.position.empty_at)
        was_away = bool(self._started_at) and self._asked_at - watched_until > _ABSENCE
        return was_away and not self.position.newest and stamp > watched_until + _ROTATION_INTERVAL

    def _flush(self) -> Iterator[LogSlice]:
        self._is_ending = True
        yield from self.feed(b"")

    def _lines(self, chunk: bytes) -> Iterator[tuple[int | None, bytes]]:
        """Yields each line with its stamp. The rest of a line that began in an earlier chunk or second has none."""
        text = self._held + chunk
        start = 0
        while start < len(text):
            end = text.find(b"\n", start) + 1 or len(text)
            is_whole = text.endswith(b"\n", start, end)
            match = _STAMP.match(text, start) if self._at_line_start else None
            # A short piece may be half of a stamp, or an error, so it waits for its line's end.
            if self._at_line_start and not is_whole and end - start < _SHORT_PIECE and not (match and self._is_ending):
                break
            if match:
                stamp = _second(match[1], match[3]) * SECOND + int((match[2] or b"").ljust(9, b"0"))
                yield stamp, text[match.end() : end]
            else:
                yield None, text[start:end]
            self._at_line_start = is_whole
            start = end
        self._held = text[start:]

    def _gap_before(self, stamp: int) -> LogGap | None:
        position = self.position
        if stamp <= position.newest:
            return None
        skips_time = stamp - position.newest >= _ROTATION_INTERVAL
        if self._has_reached:
            # A stream that is two rotations behind goes on with the current file, and skips the one between.
            may_be_behind = self._follows and self._backlog >= _BACKLOG
            is_lost = may_be_behind and skips_time and stamp > self._asked_at + _ROTATION_INTERVAL
        elif not position.taken:
            is_lost = self._may_have_missed_the_start(stamp)
        elif position.empty_at:
            is_lost = not self._is_continuous and stamp > position.empty_at + _ROTATION_INTERVAL
        elif self._is_continuous:
            # The last stream may have missed the rotation and stalled, and then a whole file may have come and gone.
            is_lost = skips_time and stamp < self._asked_at - SECOND
        else:
            is_lost = True
        if not is_lost:
            return None
        return LogGap(after=_moment(position.newest) if position.newest > 1 else None, before=_moment(stamp))

    def _note_stamp(self, stamp: int) -> None:
        self._stamp = stamp
        self._has_reached = self._has_reached or stamp >= self.position.newest
        if stamp > self.position.newest:
            self.position = Position(stamp)
            self._skip = 0

    def _take(self, text: bytes) -> bytes:
        """Returns what is new of the current line."""
        if not self._has_reached:
            return b""
        # Stdout and stderr are stamped apart. A line from an earlier second is not served again, so it is not counted.
        if self._stamp // SECOND == self.position.newest // SECOND:
            skipped = min(self._skip, len(text))
            self._skip -= skipped
            text = text[skipped:]
            self.position.taken += len(text)
        return text


def _moment(nanoseconds: int) -> datetime:
    return datetime.fromtimestamp(nanoseconds // SECOND, UTC)


@lru_cache(maxsize=64)
def _second(moment: bytes, zone: bytes) -> int:
    return int(datetime.fromisoformat((moment + zone).decode()).timestamp())
