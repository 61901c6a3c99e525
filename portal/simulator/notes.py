"""What a reader of a replay's figures has to know about them, for the terminal and the report alike."""

from datetime import datetime

from portal.simulator.descriptions import describe_period
from portal.simulator.figures import ReplayFigures
from portal.simulator.usage import UsageComparison

WHAT_IS_LEFT_OUT = (
    "A replay leaves out approvals, policies, budgets, loans, maintenance windows, pauses and work that never "
    "started. So its waits can differ from the real ones."
)
IS_APPROXIMATE = (
    "In a large, full pool that shares GPUs, this replay put off preemptions and moves by up to an eighth of the "
    "pool's min_runtime, to save time. The portal does not, so its waits can be shorter."
)
_PATHS_SHOWN = 12


def describe_replay(figures: ReplayFigures) -> str:
    """For a replay of the portal's history, a sentence that names its dates and leads to its list of changes."""
    usage = figures["usage"]
    period = describe_period(datetime.fromisoformat(usage["since"]), datetime.fromisoformat(usage["until"]))
    if figures.get("changes"):
        return f"The work {period} is replayed on the present site, and with this change:"
    if "baseline" in figures:
        return f"The work {period} is replayed on the present site. The site file changes nothing that is replayed."
    return f"The work {period} is replayed on the present site."


def notes_for_figures(figures: ReplayFigures) -> list[str]:
    is_approximate = figures.get("is_approximate") or figures.get("baseline", figures).get("is_approximate")
    notes = [IS_APPROXIMATE] if is_approximate else []
    paths = figures.get("not_replayed")
    if paths:
        named = ", ".join(paths[:_PATHS_SHOWN])
        if len(paths) > _PATHS_SHOWN:
            named += f" and {len(paths) - _PATHS_SHOWN:,} more"
        notes.append(f"These settings of the site file are not replayed, and change no figure: {named}.")
    if "usage" in figures:
        notes.append(WHAT_IS_LEFT_OUT)
        present = figures.get("baseline", figures)
        notes.append(_describe_usage(figures["usage"], replayed_gpu_hours=present["gpu_hours"]))
    return notes


def _describe_usage(usage: UsageComparison, replayed_gpu_hours: float) -> str:
    recorded = f"Usage has {usage['gpu_hours']:,.1f} GPU-hours from {usage['since']} to {usage['until']}"
    if not usage["differences"]:
        return f"{recorded}, and so has the replay of the present site."
    causes = "; ".join(f"{part['gpu_hours']:,.1f} {part['reason']}" for part in usage["differences"])
    return f"{recorded}, and the replay of the present site has {replayed_gpu_hours:,.1f}. Of the difference, {causes}."
