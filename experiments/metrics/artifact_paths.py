from turnwell.errors import NotFound, quoted
from workloads.specs.data import FileQuery

_TOPS = "artifacts", "models"


def artifact_path(asked: str) -> str:
    """What people may browse of a run's folder. Its checkpoints are reached by their own ids."""
    path = FileQuery.parse({"path": asked}).path or _TOPS[0]
    if path.partition("/")[0] not in _TOPS:
        raise NotFound(f"A run has nothing at {quoted(path)}. A path starts with {' or '.join(_TOPS)}.")
    return path
