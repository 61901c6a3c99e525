"""What a replay comes to. A job's wait is the time from its submission to its end, less the work that it got done."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from portal.simulator.replay import Replay
from quotas.scheduler.simulation import RunOutcome, SimulatedRun

LARGE = 16  # GPUs


@dataclass
class _Tally:
    waits: list[float] = field(default_factory=list)
    large_waits: list[float] = field(default_factory=list)
    preemptions: int = 0
    timed_out: int = 0
    work: float = 0  # GPU-seconds
    lost: float = 0

    def figures(self) -> dict[str, Any]:
        waits = sorted(self.waits) or [0]
        return {
            "jobs": len(self.waits),
            "mean_wait_s": round(fmean(waits)),
            "p95_wait_s": round(waits[int(0.95 * len(waits))]),
            "max_wait_s": round(waits[-1]),
            "large_mean_wait_s": round(fmean(self.large_waits or [0])),
            "preemptions": self.preemptions,
            "timed_out": self.timed_out,
            "gpu_hours": round(self.work / 3600, 1),
            "lost_work_percent": round(100 * self.lost / self.work, 3) if self.work else 0.0,
        }


def progress_of(run: SimulatedRun, restart_cost: float) -> float:
    """The seconds of work that an attempt got done and did not lose."""
    length = run.end - run.start
    return length - min(restart_cost, length) if run.ending is RunOutcome.PREEMPTED else length


def compute_figures(result: Replay) -> dict[str, Any]:
    """This is what `--json` prints."""
    whole, projects = _Tally(), defaultdict[str, _Tally](_Tally)
    done: dict[int, float] = defaultdict(float)
    for run in result.runs:
        job, length = result.jobs[run.job], run.end - run.start
        gpus, preempted = job.wanted.gpus * job.wanted.workers, run.ending is RunOutcome.PREEMPTED
        lost = length - progress_of(run, result.restart_cost)
        done[run.job] += length - lost
        for tally in whole, projects[job.project.lower()]:
            tally.work += (length - lost) * gpus
            tally.lost += lost * gpus
            tally.preemptions += preempted
            tally.timed_out += run.ending is RunOutcome.TIMED_OUT
            if not preempted:
                tally.waits.append(wait := max(0, run.end - job.submit - done[run.job]))
                if gpus >= LARGE:
                    tally.large_waits.append(wait)
    return {
        **whole.figures(),
        "projects": [
            {"name": project.name, **projects[name].figures()}
            for name, project in result.site.projects.items()
            if name in projects
        ],
        "left_out": [
            {"id": result.jobs[index].id, "line": result.jobs[index].line, "reason": reason}
            for index, reason in sorted(result.left_out.items())
        ],
    }


figures_of = compute_figures  # MOVED
