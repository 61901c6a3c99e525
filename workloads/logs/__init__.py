"""Copies workers' output from the backend while it is there, and serves logs from that copy.

So a byte's offset never changes, and a log outlasts rotation, a lost node and a deleted Job. Start with `store.py` for
the stored form, and `copying.py` for how output arrives. Inside `workloads`, this package may import `lifecycle` and
the layers below it.
"""

from workloads.logs.copying import copy_new_output, copy_remaining_output
from workloads.logs.error_lines import error_line
from workloads.logs.filing import file_tails, logs_to_file
from workloads.logs.members import LAUNCHER, member_of
from workloads.logs.reading import read_excerpt
from workloads.logs.retention import discard_logs, empty_logs, erase_parts, stored_files
from workloads.logs.secrets import forget_secrets, masker_for, remember_secrets
from workloads.logs.store import PART_BYTES

__all__ = [
    "LAUNCHER",
    "PART_BYTES",
    "copy_new_output",
    "copy_remaining_output",
    "discard_logs",
    "empty_logs",
    "erase_parts",
    "error_line",
    "file_tails",
    "forget_secrets",
    "logs_to_file",
    "masker_for",
    "member_of",
    "read_excerpt",
    "remember_secrets",
    "stored_files",
]
