from workloads.models.attempts import Attempt, Log
from workloads.models.catalog import Environment, Preset
from workloads.models.workloads import Event, QueueEntry, Submission, Workload

__all__ = ["Attempt", "Environment", "Event", "Log", "Preset", "QueueEntry", "Submission", "Workload"]
