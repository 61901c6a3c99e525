"""Copies workers' output from the backend while it is there, and serves it from the copy.

So a byte's offset never changes, and a log outlasts rotation, a lost node and a deleted Job.
"""

from workloads.logs.copying import collect, finish
from workloads.logs.members import LAUNCHER, attempt_of, member_of
from workloads.logs.reading import Excerpt, saved
from workloads.logs.retention import discard, empty, erase_parts, require_kept, stored_files
from workloads.logs.store import PART

__all__ = [
    "LAUNCHER",
    "PART",
    "Excerpt",
    "attempt_of",
    "collect",
    "discard",
    "empty",
    "erase_parts",
    "finish",
    "member_of",
    "require_kept",
    "saved",
    "stored_files",
]
