"""Only forwards to where its names have moved. Delete this file with its MOVED lines."""
# ruff: noqa: F401, I001, RUF100

from workloads.lifecycle.attempt_tokens import attempt_for_token as attempt_with  # MOVED
from workloads.lifecycle.attempt_tokens import attempt_token as token_of  # MOVED
from workloads.lifecycle.attempt_tokens import has_attempt_token as is_report  # MOVED
from workloads.lifecycle.launch_overrides import LaunchOverrides  # MOVED
from workloads.lifecycle.warnings import warnings_for  # MOVED
from workloads.signals import changed  # MOVED
from workloads.signals import launching  # MOVED
