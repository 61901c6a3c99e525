"""The line of a log that best says why its program failed."""

import re

from workloads.logs import store
from workloads.models import Attempt

SEARCHED = 8192  # bytes, from the end
LONGEST = 300
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f]")
_EXCEPTION = re.compile(r"\w(Error|Exception):")


def error_line(attempt: Attempt, worker: int) -> str:
    """Reads only the database, so it may be called with rows locked."""
    log, unfiled = store.read(attempt, worker)
    return log.error_line or error_line_in(unfiled[-SEARCHED:])


def error_line_in(end: bytes) -> str:
    """The last line that names an exception, other than the one that torchrun adds. Else the last line."""
    text = _TERMINAL_CODES.sub("", end.decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    exceptions = [line for line in lines if _EXCEPTION.search(line) and "ChildFailedError" not in line]
    return (exceptions or lines or [""])[-1][:LONGEST]
