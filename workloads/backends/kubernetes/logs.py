"""Resumes a pod's log exactly, although Kubernetes can only resume from a whole second.

A cursor is the stamp of the newest line so far, and how many bytes have been taken from that line's start onwards.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache

from workloads.backends.protocol import LogSlice

SLICE = 256 * 1024

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_NANOSECONDS = 10**9


def since_time(cursor: str) -> dict[str, str]:
    if not cursor:
        return {}
    second = datetime.fromtimestamp(int(cursor.split()[0]) // _NANOSECONDS, UTC)
    return {"sinceTime": f"{second:%Y-%m-%dT%H:%M:%SZ}"}


def slices(pieces: Iterable[bytes], cursor: str) -> Iterator[LogSlice]:
    """`pieces` are stamped lines, of which a long one may come in several parts."""
    newest, skip = map(int, cursor.split()) if cursor else (0, 0)
    taken, reached, stamp, at_line_start = skip, False, 0, True
    pending = bytearray()
    for piece in pieces:
        match = _STAMP.match(piece) if at_line_start else None
        at_line_start = piece.endswith(b"\n")
        if match:
            stamp = _second(match[1], match[3]) * _NANOSECONDS + int((match[2] or b"").ljust(9, b"0"))
            piece = piece[match.end() :]
            reached = reached or stamp >= newest
            if stamp > newest:
                newest, taken, skip = stamp, 0, 0
        if not reached:
            continue
        # Stdout and stderr are stamped apart. A line from an earlier second is not served again, so it is not counted.
        if stamp // _NANOSECONDS == newest // _NANOSECONDS:
            piece, skip = piece[skip:], max(0, skip - len(piece))
            taken += len(piece)
        pending += piece
        if len(pending) >= SLICE:
            yield LogSlice(bytes(pending), f"{newest} {taken}")
            pending.clear()
    if pending:
        yield LogSlice(bytes(pending), f"{newest} {taken}")


@lru_cache(maxsize=64)
def _second(moment: bytes, zone: bytes) -> int:
    return int(datetime.fromisoformat((moment + zone).decode()).timestamp())
