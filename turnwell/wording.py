"""Phrases that the portal and the command line must say alike."""

ERASED_WITH_WORK = "logs, metrics, checkpoints, artifacts and outputs"
