"""Only forwards to where its names have moved. Delete this file with its MOVED lines."""

from workloads.lifecycle.attempt_tokens import attempt_for_token as attempt_with  # noqa: E402, F401, I001  # MOVED
from workloads.lifecycle.attempt_tokens import attempt_token as token_of  # noqa: E402, F401, I001  # MOVED
from workloads.lifecycle.attempt_tokens import has_attempt_token as is_report  # noqa: E402, F401, I001  # MOVED
from workloads.lifecycle.launch_overrides import LaunchOverrides  # noqa: E402, F401, I001  # MOVED
from workloads.lifecycle.warnings import warnings_for  # noqa: E402, F401, I001  # MOVED
from workloads.signals import changed  # noqa: E402, F401, I001  # MOVED
from workloads.signals import launching  # noqa: E402, F401, I001  # MOVED
