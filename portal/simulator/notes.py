"""What a reader of a replay's figures has to know about them, for the terminal and the report alike."""

from typing import Any

_PATHS_SHOWN = 12


def notes_for_figures(figures: dict[str, Any]) -> list[str]:
    notes = []
    if paths := figures["not_replayed"]:
        more = f" and {len(paths) - _PATHS_SHOWN:,} more" if len(paths) > _PATHS_SHOWN else ""
        named = ", ".join(paths[:_PATHS_SHOWN]) + more
        notes.append(f"These settings of the site file are not replayed, and change no figure: {named}.")
    if usage := figures.get("usage"):
        notes.append(
            "A replay leaves out approvals, policies, budgets, loans, maintenance windows, pauses and work that never "
            "started. So its waits can differ from the real ones."
        )
        notes.append(_on_usage(usage, figures.get("baseline", figures)["gpu_hours"]))
    return notes


def _on_usage(usage: dict[str, Any], replayed: float) -> str:
    real = f"Usage has {usage['gpu_hours']:,.1f} GPU-hours from {usage['since']} to {usage['until']}"
    if not usage["differences"]:
        return f"{real}, and so has the replay of the present site."
    causes = "; ".join(f"{part['gpu_hours']:,.1f} {part['reason']}" for part in usage["differences"])
    return f"{real}, and the replay of the present site has {replayed:,.1f}. Of the difference, {causes}."


notes_on = notes_for_figures  # MOVED
