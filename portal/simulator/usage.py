"""Compares a replay of the portal's present site with what the Usage report has for the same period."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from portal.simulator.figures import progress_of
from portal.simulator.replay import Replay
from quotas.scheduler.simulation import RunOutcome

CHARGED = "charged_gpu_s"  # the column of the history's jobs file that has each job's part of Usage
SINCE, UNTIL = "Turnwell-Since", "Turnwell-Until"  # the headers that come with that file

_LEFT_OUT = "are of jobs that the present site could not run"
_TIMED_OUT = "are of jobs that reach their time limit in the replay, having lost work to preemptions"
_CHARGED_OTHERWISE = "come from charges that differ from the GPUs asked for, as when a job takes much CPU or memory"


@dataclass(frozen=True)
class RecordedUsage:
    since: str
    until: str
    gpu_seconds: dict[str, float]  # by job id

    @classmethod
    def of_history(cls, jobs_file: bytes, headers: Mapping[str, str]) -> "RecordedUsage":
        rows = csv.DictReader(io.StringIO(jobs_file.decode()))
        return cls(headers[SINCE], headers[UNTIL], {row["id"]: float(row[CHARGED]) for row in rows})


def compare_with_usage(present: Replay, usage: RecordedUsage) -> dict[str, Any]:
    """The replay's GPU-hours and all the `differences` add up to those of Usage."""
    progress: dict[int, float] = defaultdict(float)
    for run in present.runs:
        progress[run.job] += progress_of(run, present.restart_cost)
    timed_out = {run.job for run in present.runs if run.ending is RunOutcome.TIMED_OUT}
    differences: dict[str, float] = defaultdict(float)
    for index, job in enumerate(present.jobs):
        gpus = job.wanted.gpus * job.wanted.workers
        charged = usage.gpu_seconds[job.id]
        if index in present.left_out:
            differences[_LEFT_OUT] += charged - progress[index] * gpus
            continue
        differences[_CHARGED_OTHERWISE] += charged - job.duration * gpus
        if index in timed_out:
            differences[_TIMED_OUT] += (job.duration - progress[index]) * gpus
    return {
        "since": usage.since,
        "until": usage.until,
        "gpu_hours": _hours(sum(usage.gpu_seconds.values())),
        "differences": [
            {"gpu_hours": _hours(seconds), "reason": reason}
            for reason, seconds in differences.items()
            if _hours(seconds)
        ],
    }


def _hours(seconds: float) -> float:
    return round(seconds / 3600, 1)


Usage = RecordedUsage  # MOVED
