"""The lines that Turnwell puts into a log where output is missing."""

from datetime import UTC, datetime

from workloads.backends.protocol import LogGap

PREFIX = b"[Turnwell: "


def for_rotation(gap: LogGap) -> bytes:
    bounds = [f"{word} {_moment(at)}" for word, at in (("after", gap.after), ("before", gap.before)) if at]
    written = f" written {' and '.join(bounds)}" if bounds else ""
    return _line(f"output{written} may be missing here. The node rotated the log before the portal had read it.")


def for_lost_end() -> bytes:
    return _line("the last output may be missing. The pod or its node was gone before the portal had read it.")


def for_omission(size: int) -> bytes:
    """The cut can fall inside a line, so this marker always begins a new one."""
    return b"\n" + _line(f"{size:,} bytes are left out here. A log over the size limit keeps its start and its end.")


def _line(text: str) -> bytes:
    return PREFIX + text.encode() + b"]\n"


def _moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
