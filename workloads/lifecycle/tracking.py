"""Only forwards to where its names have moved. Delete this file with its MOVED lines."""

from workloads.lifecycle.attempt_tokens import attempt_for_token as attempt_with  # noqa: F401, I001  # MOVED
from workloads.lifecycle.attempt_tokens import attempt_token as token_of  # noqa: F401  # MOVED
from workloads.lifecycle.attempt_tokens import has_attempt_token as is_report  # noqa: F401  # MOVED
from workloads.lifecycle.warnings import warnings_for  # noqa: F401  # MOVED
from workloads.lifecycle.launch_overrides import LaunchOverrides  # noqa: F401  # MOVED
from workloads.lifecycle.launch_overrides import launching  # noqa: F401
