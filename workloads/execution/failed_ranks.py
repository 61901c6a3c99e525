"""Reads which rank of a distributed job failed first, from what torchrun and mpirun print as they give up."""

import re

from workloads import logs
from workloads.models import Attempt

_TAIL_BYTES = 64 * 1024
_PATTERNS = (
    rb"Root Cause \(first observed failure\):(?:.*\n){1,6}?.*?\brank\s*: (\d{1,9})",
    rb"Process name: \[(?:\[\d+,\d+\]|[^\]\n]*),(\d{1,9})\]",
    rb"noticed that process rank (\d{1,9})",
    rb"MPI_ABORT was invoked on rank (\d{1,9})",
)


def first_failing_rank(attempt: Attempt) -> int | None:
    if attempt.culprit is None or not attempt.workload.framework:
        return None
    try:
        tail = b"".join(logs.read_excerpt(attempt, attempt.culprit, -_TAIL_BYTES).chunks)
    except OSError:
        return None
    for pattern in _PATTERNS:
        match = re.search(pattern, tail)
        if match:
            return int(match[1])
    return None
