"""Picks the line of a log that best says why its program failed."""

import re

from workloads.logs import store
from workloads.models import Attempt

SEARCHED_BYTES = 8192  # at the end of the log
_MAX_LENGTH = 300
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f]")
_EXCEPTION = re.compile(r"\w(Error|Exception):")


def error_line(attempt: Attempt, worker: int) -> str:
    """Reads only the database and never the storage, so it may be called while rows are locked."""
    log, unfiled = store.read(attempt, worker)
    return log.error_line or find_error_line(unfiled[-SEARCHED_BYTES:])


def find_error_line(output: bytes) -> str:
    """The last line that names an exception, other than the one that torchrun adds. Failing that, the last line."""
    text = _TERMINAL_CODES.sub("", output.decode(errors="replace"))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    exceptions = [line for line in lines if _EXCEPTION.search(line) and "ChildFailedError" not in line]
    candidates = exceptions or lines
    return candidates[-1][:_MAX_LENGTH] if candidates else ""
