"""Tells the labels that a workload's requester gave from those that it has by default."""

from workloads.models import Workload
from workloads.selectors.environments import PORTAL


def default_path(key: str) -> str:
    """How `Workload.filled_in` records a label that came from a default."""
    return f"labels.{key}"


def own_labels(workload: Workload) -> dict[str, str]:
    """A repeat starts from these, so that it is charged by the defaults of its own day and its own project."""
    filled_in = workload.filled_in.get(PORTAL, ())
    return {key: value for key, value in workload.labels.items() if default_path(key) not in filled_in}
