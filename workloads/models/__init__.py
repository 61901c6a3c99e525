from workloads.models.attempts import Attempt, Log
from workloads.models.catalog import Environment, Preset
from workloads.models.queue import Lineup, QueueEntry
from workloads.models.workloads import Event, Submission, Workload

__all__ = ["Attempt", "Environment", "Event", "Lineup", "Log", "Preset", "QueueEntry", "Submission", "Workload"]
