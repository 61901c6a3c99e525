"""Finds the attempt and the member that a request names. A gang's members are its workers, and then its launcher."""

from turnwell.errors import Invalid
from turnwell.quantities import format_count
from workloads.models import Attempt, Workload

LAUNCHER = "launcher"


def member_of(workload: Workload, worker: str | None) -> int:
    """The index for a worker's number, or for `launcher`. The default is the launcher if there is one, or worker 0."""
    if worker == LAUNCHER and not workload.launcher:
        raise Invalid.at("worker", "This workload has no launcher.")
    if worker is None or worker == LAUNCHER:
        return workload.workers if workload.launcher else 0
    if int(worker) >= workload.workers:
        raise Invalid.at("worker", f"This workload has {format_count(workload.workers, 'worker')}, numbered from 0.")
    return int(worker)


def find_attempt(workload: Workload, number: int | None) -> Attempt | None:
    """Without a number, the latest attempt, if there has been one."""
    attempts = workload.attempts.select_related("pool", "cluster")
    if not number:
        return attempts.last()
    attempt = attempts.filter(number=number).first()
    if not attempt:
        raise Invalid.at("attempt", f"This workload has had {format_count(attempts.count(), 'attempt')}.")
    return attempt
