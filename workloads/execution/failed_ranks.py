"""Reads which rank failed first from what torchrun and mpirun print as they give up."""

import re
from contextlib import suppress

from workloads import logs
from workloads.models import Attempt

_TAIL = 64 * 1024
_REPORTS = (
    rb"Root Cause \(first observed failure\):(?:.*\n){1,6}?.*?\brank\s*: (\d{1,9})",
    rb"Process name: \[(?:\[\d+,\d+\]|[^\]\n]*),(\d{1,9})\]",
    rb"noticed that process rank (\d{1,9})",
    rb"MPI_ABORT was invoked on rank (\d{1,9})",
)


def first_failing_rank(attempt: Attempt) -> int | None:
    if attempt.culprit is None or not attempt.workload.framework:
        return None
    with suppress(OSError):
        tail = b"".join(logs.read_excerpt(attempt, attempt.culprit, -_TAIL).chunks)
        return next((int(found[1]) for report in _REPORTS if (found := re.search(report, tail))), None)
    return None
