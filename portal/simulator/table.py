"""The table by project, for the terminal and the report alike."""

from collections.abc import Callable
from typing import Any

from turnwell.quantities import format_duration


def _wait(seconds: float) -> str:
    return format_duration(seconds, parts=2)


_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "jobs": ("Jobs", "{:,}".format),
    "gpu_hours": ("GPU hours", "{:,.0f}".format),
    "mean_wait_s": ("Mean wait", _wait),
    "p95_wait_s": ("p95 wait", _wait),
    "preemptions": ("Preemptions", "{:,}".format),
    "lost_work_percent": ("Lost work", "{:.2f}%".format),
}
HEADINGS = ["Project", *(heading for heading, _ in _COLUMNS.values())]


def table_rows(figures: dict[str, Any]) -> list[list[str]]:
    """Where there is a baseline, a figure that differs reads "before -> after"."""

    def by_name(figures: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return {**{project["name"]: project for project in figures["projects"]}, "All projects": figures}

    def cell(key: str, *sides: dict[str, Any] | None) -> str:
        return " -> ".join(dict.fromkeys(_COLUMNS[key][1](side[key]) if side else "none" for side in sides))

    after, before = by_name(figures), by_name(figures.get("baseline", figures))
    names = sorted(before | after, key=lambda name: name == "All projects")
    return [[name, *(cell(key, before.get(name), after.get(name)) for key in _COLUMNS)] for name in names]


rows_of = table_rows  # MOVED
