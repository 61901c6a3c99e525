"""Only forwards to where its names have moved. Delete this file with its MOVED lines."""
# ruff: noqa: F401, I001, RUF100

from workloads.execution.restarts import next_transition  # noqa: F401  # MOVED
from workloads.execution.restarts import next_transition as next_move  # noqa: F401  # MOVED
