"""Sums up a replay. A job's wait is the time from its submission to its end, less the work that it got done."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from statistics import fmean
from typing import NotRequired, TypedDict, cast

from portal.simulator.jobs import JobRow
from portal.simulator.replay import Replay
from portal.simulator.usage import UsageComparison
from quotas.scheduler.simulation import RunOutcome

LARGE_JOB_GPUS = 16


class WaitSummary(TypedDict):
    jobs: int
    mean_wait_s: int
    p95_wait_s: int
    max_wait_s: int
    large_mean_wait_s: int
    preemptions: int
    timed_out: int
    gpu_hours: float
    lost_work_percent: float


class ProjectSummary(WaitSummary):
    name: str


class LeftOutJob(TypedDict):
    id: str
    line: int
    reason: str


class ReplayFigures(WaitSummary):
    """What `--json` prints. The command adds most of those that are not required."""

    projects: list[ProjectSummary]
    left_out: list[LeftOutJob]
    is_approximate: NotRequired[bool]  # preemptions and moves were put off
    not_replayed: NotRequired[list[str]]
    baseline: NotRequired["ReplayFigures"]  # of the portal's present site, where the site file changes it
    usage: NotRequired[UsageComparison]
    changes: NotRequired[list[str]]  # in words, where there is a baseline
    conclusion: NotRequired[str]


@dataclass
class _Totals:
    waits: list[float] = field(default_factory=list)
    large_waits: list[float] = field(default_factory=list)
    preemptions: int = 0
    timed_out: int = 0
    done_gpu_seconds: float = 0
    lost_gpu_seconds: float = 0

    def summarize(self) -> WaitSummary:
        waits = sorted(self.waits) or [0]
        lost_percent = 100 * self.lost_gpu_seconds / self.done_gpu_seconds if self.done_gpu_seconds else 0.0
        return WaitSummary(
            jobs=len(self.waits),
            mean_wait_s=round(fmean(waits)),
            p95_wait_s=round(waits[int(0.95 * len(waits))]),
            max_wait_s=round(waits[-1]),
            large_mean_wait_s=round(fmean(self.large_waits or [0])),
            preemptions=self.preemptions,
            timed_out=self.timed_out,
            gpu_hours=round(self.done_gpu_seconds / 3600, 1),
            lost_work_percent=round(lost_percent, 3),
        )


def compute_figures(replay: Replay, only_projects: Collection[str] | None = None) -> ReplayFigures:
    """`only_projects` has names in lower case. The figures then hold nothing of any other project."""

    def is_counted(job: JobRow) -> bool:
        return only_projects is None or job.project.lower() in only_projects

    overall = _Totals()
    by_project: dict[str, _Totals] = defaultdict(_Totals)
    done_seconds: dict[int, float] = defaultdict(float)  # by job
    for run in replay.runs:
        job = replay.jobs[run.job]
        if not is_counted(job):
            continue
        gpus = job.total_gpus
        progress = replay.progress_seconds(run)
        done_seconds[run.job] += progress
        for totals in overall, by_project[job.project.lower()]:
            totals.done_gpu_seconds += progress * gpus
            totals.lost_gpu_seconds += (run.end - run.start - progress) * gpus
            if run.ending is RunOutcome.PREEMPTED:
                totals.preemptions += 1
                continue
            if run.ending is RunOutcome.TIMED_OUT:
                totals.timed_out += 1
            wait = max(0, run.end - job.submit_seconds - done_seconds[run.job])
            totals.waits.append(wait)
            if gpus >= LARGE_JOB_GPUS:
                totals.large_waits.append(wait)
    projects: list[ProjectSummary] = [
        {"name": project.name, **by_project[key].summarize()}
        for key, project in replay.site.projects.items()
        if key in by_project
    ]
    left_out = [
        LeftOutJob(id=replay.jobs[index].id, line=replay.jobs[index].line, reason=reason)
        for index, reason in sorted(replay.left_out.items())
        if is_counted(replay.jobs[index])
    ]
    figures: ReplayFigures = {**overall.summarize(), "projects": projects, "left_out": left_out}
    if replay.has_put_off_stops:
        figures["is_approximate"] = True
    return figures


def summary_of(figures: WaitSummary) -> WaitSummary:
    """Drops whatever else a project's or a replay's figures have."""
    return cast(WaitSummary, {field: value for field, value in figures.items() if field in WaitSummary.__annotations__})


def summaries_by_project(figures: ReplayFigures) -> defaultdict[str, WaitSummary]:
    """A project that has no jobs reads as all zeros."""
    return defaultdict(_Totals().summarize, {project["name"]: summary_of(project) for project in figures["projects"]})
