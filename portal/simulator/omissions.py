"""Names the settings in a site file that a replay does not take into account."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from portal.simulator.site import SimulatedSite, given_values
from portal.sitefile.specs import SiteFile

# What `build_site` reads of each section.
_BRANCH_FIELDS = {"name", "quota", "archived", "ends"}
REPLAYED_FIELDS = {
    "pools": {
        "name",
        "nodes",
        "nodes_per_domain",
        "node",
        "max_nodes",
        "uncharged",
        "min_runtime",
        "hold_after",
        "borrowing_half_life",
        "gpu_sharing",
        "topology",
    },
    "departments": {*_BRANCH_FIELDS, "parent"},
    "projects": {*_BRANCH_FIELDS, "department"},
}
# Of the rest, these decide whether or when real work runs.
_FIELDS_THAT_HOLD_WORK_BACK = {"approval", "budget", "policy", "idle_gpus", "idle_timeout"}


class _Setting(NamedTuple):
    path: str
    value: Any
    present_value: Any


def unreplayed_rules(site: SiteFile) -> list[str]:
    """The paths of the rules in a whole site file that would hold real work back."""
    paths = [setting.path for setting in _unreplayed_settings(site, SiteFile()) if setting.value]
    return [path for path in paths if path.rpartition(".")[2] in _FIELDS_THAT_HOLD_WORK_BACK]


def unreplayed_changes(changes: SiteFile, present: SiteFile) -> list[str]:
    """The paths of all the changes that make no difference to a replay."""
    settings = _unreplayed_settings(changes, present)
    return [setting.path for setting in settings if _differs(setting.value, setting.present_value)]


def unlabelled_levels(site: SimulatedSite) -> list[str]:
    """The paths of the levels of a `topology` for which none of the pool's nodes has a label."""
    return [
        f"pools.{pool.name}.topology.{key}"
        for pool in site.pools.values()
        for level, key in enumerate(pool.rules.topology)
        if not any(node.domains[level] for node in pool.nodes.values())
    ]


def _unreplayed_settings(site: SiteFile, present: SiteFile) -> Iterator[_Setting]:
    present_sections = given_values(present)
    for section, content in sorted(given_values(site).items()):
        if section not in REPLAYED_FIELDS:
            yield _Setting(section, content or None, present_sections.get(section))
            continue
        present_entries = {spec.name.lower(): given_values(spec) for spec in getattr(present, section)}
        for spec in content:
            present_entry = present_entries.get(spec.name.lower(), {})
            for field, value in sorted(given_values(spec).items()):
                if field not in REPLAYED_FIELDS[section]:
                    yield _Setting(f"{section}.{spec.name}.{field}", value, present_entry.get(field))


def _differs(value: Any, before: Any) -> bool:
    """A mapping is laid over the present one, so only the keys that it has can differ."""
    if isinstance(value, dict):
        present = before if isinstance(before, dict) else {}
        return any(_differs(inner, present.get(name)) for name, inner in value.items())
    return bool(value != before)
