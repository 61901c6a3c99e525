"""Validates a path among a run's artifacts."""

from turnwell.errors import NotFound, quoted
from workloads.specs.data import FileQuery

_BROWSABLE_FOLDERS = "artifacts", "models"


def artifact_path(requested: str) -> str:
    """Only part of a run's folder may be browsed. Checkpoints are reached by their own ids."""
    path = FileQuery.parse({"path": requested}).path or _BROWSABLE_FOLDERS[0]
    if path.partition("/")[0] not in _BROWSABLE_FOLDERS:
        raise NotFound(f"A run has nothing at {quoted(path)}. A path starts with {' or '.join(_BROWSABLE_FOLDERS)}.")
    return path
