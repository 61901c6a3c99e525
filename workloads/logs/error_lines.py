"""Picks the line of a log that best says why its program failed."""

import re

from workloads.logs import store
from workloads.logs.lines.rendering import plain_text
from workloads.models import Attempt

SEARCHED_BYTES = 8192  # at the end of the log
_MAX_LENGTH = 300
LAUNCHERS_ERROR = "ChildFailedError"  # which torchrun raises after the failure of the program itself
_EXCEPTION = re.compile(r"\w(Error|Exception):")


def error_line(attempt: Attempt, worker: int) -> str:
    """Reads only the database and never the storage, so it may be called while rows are locked."""
    log, unfiled = store.read(attempt, worker)
    return log.error_line or find_error_line(unfiled[-SEARCHED_BYTES:])


def find_error_line(output: bytes) -> str:
    """The last line that names an exception, other than the one that torchrun adds. Failing that, the last line."""
    texts = (plain_text(line).strip() for line in output.splitlines())
    lines = [text for text in texts if text]
    exceptions = [line for line in lines if names_an_exception(line)]
    candidates = exceptions or lines
    return candidates[-1][:_MAX_LENGTH] if candidates else ""


def names_an_exception(line: str) -> bool:
    return bool(_EXCEPTION.search(line)) and LAUNCHERS_ERROR not in line
