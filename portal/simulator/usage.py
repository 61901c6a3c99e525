"""Compares a replay of the portal's present site with what the Usage report has for the same period."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypedDict

from portal.simulator.replay import Replay
from quotas.scheduler.simulation import RunOutcome

CHARGED_COLUMN = "charged_gpu_s"  # in the history's jobs file: a job's part of Usage
SINCE_HEADER = "Turnwell-Since"  # these two come with that file
UNTIL_HEADER = "Turnwell-Until"

_LEFT_OUT = "are of jobs that the present site could not run"
_TIMED_OUT = "are of jobs that reach their time limit in the replay, having lost work to preemptions"
_CHARGED_OTHERWISE = "come from charges that differ from the GPUs asked for, as when a job takes much CPU or memory"


class UsageDifference(TypedDict):
    gpu_hours: float
    reason: str


class UsageComparison(TypedDict):
    """The replay's GPU-hours and all the `differences` add up to `gpu_hours`, which is the figure of Usage."""

    since: str
    until: str
    gpu_hours: float
    differences: list[UsageDifference]


@dataclass(frozen=True)
class RecordedUsage:
    since: str
    until: str
    gpu_seconds: dict[str, float]  # by job id

    @classmethod
    def of_history(cls, jobs_file: bytes, headers: Mapping[str, str]) -> "RecordedUsage":
        rows = csv.DictReader(io.StringIO(jobs_file.decode()))
        gpu_seconds = {row["id"]: float(row[CHARGED_COLUMN]) for row in rows}
        return cls(since=headers[SINCE_HEADER], until=headers[UNTIL_HEADER], gpu_seconds=gpu_seconds)


def compare_with_usage(present: Replay, usage: RecordedUsage) -> UsageComparison:
    done_seconds: dict[int, float] = defaultdict(float)  # by job
    for run in present.runs:
        done_seconds[run.job] += present.progress_seconds(run)
    timed_out = {run.job for run in present.runs if run.ending is RunOutcome.TIMED_OUT}
    gpu_seconds_by_reason: dict[str, float] = defaultdict(float)
    for index, job in enumerate(present.jobs):
        charged = usage.gpu_seconds[job.id]
        if index in present.left_out:
            gpu_seconds_by_reason[_LEFT_OUT] += charged - done_seconds[index] * job.total_gpus
            continue
        gpu_seconds_by_reason[_CHARGED_OTHERWISE] += charged - job.duration_seconds * job.total_gpus
        if index in timed_out:
            gpu_seconds_by_reason[_TIMED_OUT] += (job.duration_seconds - done_seconds[index]) * job.total_gpus
    return UsageComparison(
        since=usage.since,
        until=usage.until,
        gpu_hours=_to_hours(sum(usage.gpu_seconds.values())),
        differences=[
            UsageDifference(gpu_hours=_to_hours(seconds), reason=reason)
            for reason, seconds in gpu_seconds_by_reason.items()
            if _to_hours(seconds)
        ],
    )


def _to_hours(seconds: float) -> float:
    return round(seconds / 3600, 1)
