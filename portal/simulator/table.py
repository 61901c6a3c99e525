"""The table of a replay's figures by project, for the terminal and the report alike."""

from portal.simulator.figures import ReplayFigures, WaitSummary
from turnwell.quantities import format_duration

HEADINGS = ["Project", "Jobs", "GPU hours", "Mean wait", "p95 wait", "Preemptions", "Lost work"]
_TOTAL_LABEL = "All projects"


def table_rows(figures: ReplayFigures) -> list[list[str]]:
    """Where there is a baseline, a figure that differs reads "before -> after"."""
    before = _summaries_by_label(figures.get("baseline", figures))
    after = _summaries_by_label(figures)
    rows = []
    for label in sorted(before | after, key=lambda label: label == _TOTAL_LABEL):
        pairs = zip(_format_cells(before.get(label)), _format_cells(after.get(label)), strict=True)
        rows.append([label, *(new if old == new else f"{old} -> {new}" for old, new in pairs)])
    return rows


def _summaries_by_label(figures: ReplayFigures) -> dict[str, WaitSummary]:
    return {**{project["name"]: project for project in figures["projects"]}, _TOTAL_LABEL: figures}


def _format_cells(summary: WaitSummary | None) -> list[str]:
    """None stands for a project that has no jobs on one side of the comparison."""
    if not summary:
        return ["none"] * (len(HEADINGS) - 1)
    return [
        f"{summary['jobs']:,}",
        f"{summary['gpu_hours']:,.0f}",
        format_duration(summary["mean_wait_s"], parts=2),
        format_duration(summary["p95_wait_s"], parts=2),
        f"{summary['preemptions']:,}",
        f"{summary['lost_work_percent']:.2f}%",
    ]
