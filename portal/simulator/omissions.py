"""Names the settings in a site file that a replay does not take into account."""

from collections.abc import Iterator
from typing import Any

from portal.simulator.site import given_values
from portal.sitefile.specs import SiteFile

# What `build_site` reads of each section.
_BRANCH_FIELDS = {"name", "quota", "archived"}
_REPLAYED = {
    "pools": {"name", "nodes", "node", "max_nodes", "uncharged", "min_runtime", "hold_after", "borrowing_half_life"},
    "departments": {*_BRANCH_FIELDS, "parent"},
    "projects": {*_BRANCH_FIELDS, "department"},
}
# Of the rest, these decide whether or when real work runs.
_HOLD_WORK_BACK = {"approval", "budget", "policy", "idle_gpus", "idle_timeout"}


def unreplayed_rules(site: SiteFile) -> list[str]:
    """The paths of the rules in a whole site file that would hold real work back."""
    return [path for path, value, _ in _unreplayed(site, SiteFile()) if value and _name(path) in _HOLD_WORK_BACK]


def unreplayed_changes(changes: SiteFile, present: SiteFile) -> list[str]:
    """The paths of all the changes that make no difference to a replay."""
    return [path for path, value, before in _unreplayed(changes, present) if _differs(value, before)]


def _unreplayed(site: SiteFile, present: SiteFile) -> Iterator[tuple[str, Any, Any]]:
    """Yields each setting's path, its value and its present value."""
    present_values = given_values(present)
    for section, value in sorted(given_values(site).items()):
        if section not in _REPLAYED:
            yield section, value or None, present_values.get(section)
            continue
        present_entries = {entry.name.lower(): given_values(entry) for entry in getattr(present, section)}
        for entry in value:
            before = present_entries.get(entry.name.lower(), {})
            for field, setting in sorted(given_values(entry).items()):
                if field not in _REPLAYED[section]:
                    yield f"{section}.{entry.name}.{field}", setting, before.get(field)


def _differs(value: Any, before: Any) -> bool:
    if isinstance(value, dict):
        present = before if isinstance(before, dict) else {}
        return any(_differs(inner, present.get(name)) for name, inner in value.items())
    return bool(value != before)


def _name(path: str) -> str:
    return path.rpartition(".")[2]
