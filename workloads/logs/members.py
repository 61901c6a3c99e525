"""Finds the attempt and the member that a request names. A gang's members are its workers, and then its launcher."""

from typing import Annotated

from pydantic import Field

from core.db.sql import fetch_instances, fetch_related
from turnwell.errors import Invalid
from turnwell.quantities import format_count
from turnwell.schema import Spec, any_case, matches_pattern, whole_number
from workloads.models import Attempt, Workload

LAUNCHER = "launcher"
ALL_WORKERS = "all"
MAX_MERGED_WORKERS = 256  # Their offsets must fit in one URL.

_Worker = Annotated[str, matches_pattern(r"[0-9]{1,9}|launcher|all", "a worker's number, launcher or all"), any_case]


class LogChoice(Spec):
    attempt: Annotated[int, whole_number(1)] | None = Field(
        default=None, description="The attempt's number. By default, the latest."
    )
    worker: _Worker | None = Field(
        default=None, description="A worker's number, launcher or all. By default the launcher, or else worker 0."
    )


def member_of(workload: Workload, worker: str | None) -> int:
    """The index for a worker's number, or for `launcher`. The default is the launcher if there is one, or worker 0."""
    if worker == LAUNCHER and not workload.launcher:
        raise Invalid.at("worker", "This workload has no launcher.")
    if worker is None or worker == LAUNCHER:
        return workload.workers if workload.launcher else 0
    if int(worker) >= workload.workers:
        raise Invalid.at("worker", f"This workload has {format_count(workload.workers, 'worker')}, numbered from 0.")
    return int(worker)


def members_of(workload: Workload, worker: str | None) -> list[int]:
    """Like `member_of`, but also takes `all`."""
    if worker != ALL_WORKERS:
        return [member_of(workload, worker)]
    count = workload.workers + bool(workload.launcher)
    if count > MAX_MERGED_WORKERS:
        raise Invalid.at("worker", f"Logs are merged for up to {MAX_MERGED_WORKERS} workers. Choose one.")
    return list(range(count))


def name_of_member(workload: Workload, member: int) -> str:
    return LAUNCHER if member == workload.workers else str(member)


def find_attempt(workload: Workload, number: int | None) -> Attempt | None:
    """Without a number, the latest attempt, if there has been one."""
    # This is SQL, because every follower runs it for each new line.
    numbered = "AND number = %s" if number else "ORDER BY number DESC LIMIT 1"
    attempts = fetch_instances(Attempt, f"workload_id = %s {numbered}", workload.pk, *([number] if number else []))
    if number and not attempts:
        raise Invalid.at("attempt", f"This workload has had {format_count(workload.attempts.count(), 'attempt')}.")
    if not attempts:
        return None
    fetch_related(attempts, "pool", "cluster")
    attempts[0].workload = workload
    return attempts[0]
