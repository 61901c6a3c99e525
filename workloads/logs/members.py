"""Finds the attempt and the worker that a request names."""

from turnwell.errors import Invalid
from turnwell.quantities import format_count
from workloads.models import Attempt, Workload

LAUNCHER = "launcher"


def member_of(workload: Workload, worker: str | None) -> int:
    """From a worker's number or `launcher`. Without either: the launcher if there is one, else worker 0."""
    if worker is None or worker == LAUNCHER:
        if worker and not workload.launcher:
            raise Invalid.at("worker", "This workload has no launcher.")
        return workload.workers if workload.launcher else 0
    if int(worker) >= workload.workers:
        raise Invalid.at("worker", f"This workload has {format_count(workload.workers, 'worker')}, numbered from 0.")
    return int(worker)


def attempt_of(workload: Workload, number: int | None) -> Attempt | None:
    """The latest, unless one is named."""
    attempts = workload.attempts.select_related("pool", "cluster")
    run = attempts.filter(number=number).first() if number else attempts.last()
    if number and not run:
        raise Invalid.at("attempt", f"This workload has had {format_count(attempts.count(), 'attempt')}.")
    return run
