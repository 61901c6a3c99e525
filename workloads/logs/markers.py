"""The lines that Turnwell puts into a log where output is missing."""

from datetime import UTC, datetime

from workloads.backends.protocol import LogGap

PREFIX = b"[Turnwell: "
_SIZE_LIMIT = "A log over the size limit keeps its start and its end."


def for_rotation(gap: LogGap) -> bytes:
    bounds = []
    if gap.after:
        bounds.append(f"after {_format_time(gap.after)}")
    if gap.before:
        bounds.append(f"before {_format_time(gap.before)}")
    period = f" written {' and '.join(bounds)}" if bounds else ""
    return _marker(f"output{period} may be missing here. The node rotated the log before the portal had read it.")


def for_lost_end() -> bytes:
    return _marker("the last output may be missing. The pod or its node was gone before the portal had read it.")


def for_omission(size: int) -> bytes:
    """The omission can begin inside a line, so this marker always starts a new one."""
    return b"\n" + _marker(f"{size:,} bytes are left out here. {_SIZE_LIMIT}")


def for_omitted_lines(numbers: range) -> bytes:
    """This one is never stored. It stands among numbered lines, and has no line break."""
    return _marker(f"the output after line {numbers.start - 1:,} is left out here. {_SIZE_LIMIT}").rstrip()


def _marker(text: str) -> bytes:
    return PREFIX + text.encode() + b"]\n"


def _format_time(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
