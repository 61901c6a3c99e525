"""Copies workers' output from the backend while it is there, and serves it from the copy.

So a byte's offset never changes, and a log outlasts rotation, a lost node and a deleted Job.
"""

from workloads.logs.copying import collect, finish
from workloads.logs.error_lines import error_line
from workloads.logs.filing import file_tails, logs_to_file
from workloads.logs.members import LAUNCHER, attempt_of, member_of
from workloads.logs.reading import Excerpt, saved
from workloads.logs.retention import discard, empty, erase_parts, require_kept, stored_files
from workloads.logs.secrets import forget_secrets, masker_for, remember_secrets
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
    "error_line",
    "file_tails",
    "finish",
    "forget_secrets",
    "logs_to_file",
    "masker_for",
    "member_of",
    "remember_secrets",
    "require_kept",
    "saved",
    "stored_files",
]
