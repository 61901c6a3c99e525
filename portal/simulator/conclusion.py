"""Says who gains and who loses between two replays of the same jobs, and sums that up in one sentence."""

from enum import StrEnum
from typing import TypedDict

from portal.simulator.figures import ReplayFigures, WaitSummary, summaries_by_project
from turnwell.quantities import format_duration

MIN_DIFFERENCE_SECONDS = 60  # in a project's mean wait, for it to count as a gain or a loss

_NO_JOBS = "No job ran in the replay, so it shows nothing."


class Verdict(StrEnum):
    GAINS = "gains"
    LOSES = "loses"
    SAME = "same"


class ProjectOutcome(TypedDict):
    name: str
    verdict: str
    before: WaitSummary
    after: WaitSummary


def compare_projects(before: ReplayFigures, after: ReplayFigures) -> list[ProjectOutcome]:
    """The projects that the change affects most come first."""
    summaries_before = summaries_by_project(before)
    summaries_after = summaries_by_project(after)
    outcomes = []
    for name in sorted(summaries_before | summaries_after):
        old = summaries_before[name]
        new = summaries_after[name]
        outcomes.append(ProjectOutcome(name=name, verdict=_verdict(old, new), before=old, after=new))
    return by_size_of_effect(outcomes)


def by_size_of_effect(outcomes: list[ProjectOutcome]) -> list[ProjectOutcome]:
    return sorted(outcomes, key=_size_of_effect, reverse=True)


def conclude_comparison(before: ReplayFigures, after: ReplayFigures, opening: str = "With this change") -> str:
    if not before["jobs"] and not after["jobs"]:
        return _NO_JOBS
    outcomes = compare_projects(before, after)
    gainers = [outcome for outcome in outcomes if outcome["verdict"] == Verdict.GAINS]
    losers = [outcome for outcome in outcomes if outcome["verdict"] == Verdict.LOSES]
    if not gainers and not losers:
        return f"{opening}, no project's mean wait would have differed by as much as a minute."
    return f"{opening}, {_describe_group(gainers, 'gained')}, and {_describe_group(losers, 'lost')}."


def compare_waits(before: WaitSummary, after: WaitSummary) -> str:
    """Empty if no job ran."""
    if not before["jobs"] or not after["jobs"]:
        return ""
    if not before["max_wait_s"] and not after["max_wait_s"]:
        return "No job would have waited, with the change or without it."
    mean = _describe_wait(before["mean_wait_s"], after["mean_wait_s"])
    p95 = _describe_wait(before["p95_wait_s"], after["p95_wait_s"])
    return f"The mean wait would have {mean}. The 95th percentile would have {p95}."


def conclude_replay(figures: ReplayFigures) -> str:
    """For a replay that has no other to be compared with."""
    if not figures["jobs"]:
        return _NO_JOBS
    longest = max(figures["projects"], key=lambda project: project["mean_wait_s"])
    if not longest["mean_wait_s"]:
        return "No project had to wait."
    return f"The mean wait is {_mean_wait(figures)}, and {longest['name']} waits longest: {_mean_wait(longest)}."


def _verdict(before: WaitSummary, after: WaitSummary) -> Verdict:
    # A job that cannot run has no wait, so a project that lost its large jobs would otherwise seem to gain.
    if after["jobs"] != before["jobs"]:
        return Verdict.GAINS if after["jobs"] > before["jobs"] else Verdict.LOSES
    saved_seconds = before["mean_wait_s"] - after["mean_wait_s"]
    if abs(saved_seconds) < MIN_DIFFERENCE_SECONDS:
        return Verdict.SAME
    return Verdict.GAINS if saved_seconds > 0 else Verdict.LOSES


def _size_of_effect(outcome: ProjectOutcome) -> tuple[int, int]:
    before = outcome["before"]
    after = outcome["after"]
    return abs(after["jobs"] - before["jobs"]), abs(after["mean_wait_s"] - before["mean_wait_s"])


def _describe_group(outcomes: list[ProjectOutcome], verb: str) -> str:
    if not outcomes:
        return f"no project would have {verb}"
    first = outcomes[0]
    if len(outcomes) == 1:
        return f"{first['name']} would have {verb} ({_describe_effect(first)})"
    return f"{len(outcomes):,} projects would have {verb}, above all {first['name']} ({_describe_effect(first)})"


def _describe_effect(outcome: ProjectOutcome) -> str:
    before = outcome["before"]
    after = outcome["after"]
    if after["jobs"] < before["jobs"]:
        return f"{before['jobs'] - after['jobs']:,} of its jobs could not have run"
    if after["jobs"] > before["jobs"]:
        return f"{after['jobs'] - before['jobs']:,} more of its jobs could have run"
    return f"a mean wait of {_mean_wait(after)} in place of {_mean_wait(before)}"


def _describe_wait(before: int, after: int) -> str:
    old = format_duration(before, parts=2)
    new = format_duration(after, parts=2)
    return f"stayed at {old}" if old == new else f"{'fallen' if after < before else 'risen'} from {old} to {new}"


def _mean_wait(summary: WaitSummary) -> str:
    return format_duration(summary["mean_wait_s"], parts=2)
