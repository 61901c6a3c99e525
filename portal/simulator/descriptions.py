"""Puts into words what a replay tries: its changes to the site, and its period."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from portal.simulator.nodes import NodeRow
from portal.simulator.omissions import REPLAYED_FIELDS
from portal.simulator.site import SimulatedSite
from portal.sitefile.specs import SiteFile
from turnwell.quantities import format_count
from turnwell.schema import Spec

Values = Mapping[str, Any]

QUOTA_DEFAULTS: Values = {"guaranteed": 0, "limit": None, "weight": 1, "rank": 0}


def describe_period(since: datetime, until: datetime) -> str:
    return f"from {since.astimezone(UTC):%Y-%m-%d %H:%M} to {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def changed_quota(before: Values | None, given: Values) -> dict[str, Any]:
    """All the values of a quota once the `given` ones are saved. None among those stands for the default."""
    values = {**QUOTA_DEFAULTS, **(before or {}), **given}
    return {field: QUOTA_DEFAULTS[field] if value is None else value for field, value in values.items()}


def describe_quota_change(kind: str, name: str, pool: str, before: Values | None, after: Values | None) -> str:
    """None stands for no quota in the pool."""
    subject = f"{kind.capitalize()} {name} in {pool}"
    if after is None:
        return f"{subject}: no quota any more"
    if before is None:
        fields = [
            field for field, default in QUOTA_DEFAULTS.items() if field == "guaranteed" or after[field] != default
        ]
        return f"{subject}: a new quota, {', '.join(f'{field} {_format_value(after[field])}' for field in fields)}"
    return f"{subject}: {', '.join(_differences(before, after))}"


def describe_node_change(pool: str, before: int, after: int) -> str:
    return f"Pool {pool}: {', '.join(_differences({'nodes': before}, {'nodes': after}))}"


def describe_listed_nodes(nodes: Iterable[NodeRow], site: SimulatedSite) -> list[str]:
    """One line for each pool whose nodes come from a nodes file."""
    pools = [site.pools[name] for name in dict.fromkeys(node.pool for node in nodes)]
    return [
        f"Pool {pool.name}: {format_count(len(pool.nodes), 'node')} from the nodes file, "
        f"with {format_count(pool.capacity, pool.shapes.unit)}"
        for pool in pools
    ]


def describe_site_changes(changes: SiteFile, present: SiteFile) -> list[str]:
    """One line for each pool, department, project or quota in which the file changes something that is replayed."""
    lines = []
    for section, replayed_fields in REPLAYED_FIELDS.items():
        kind = section.removesuffix("s")
        present_entries = {spec.name.lower(): _as_written(spec) for spec in getattr(present, section)}
        for spec in getattr(changes, section):
            given = _as_written(spec)
            before = present_entries.get(spec.name.lower(), {})
            name = before.get("name", spec.name)
            settings = {field: value for field, value in given.items() if field in replayed_fields - {"name", "quota"}}
            differences = list(_differences(before, settings))
            if not before:
                differences.insert(0, "new")
            if differences:
                lines.append(f"{kind.capitalize()} {name}: {', '.join(differences)}")
            if "quota" in given:
                lines += _describe_quotas(kind, name, before.get("quota") or {}, given["quota"])
    return lines


def _as_written(spec: Spec) -> dict[str, Any]:
    return spec.model_dump(mode="json", exclude_unset=True)


def _describe_quotas(kind: str, name: str, present: Values, given: Values | None) -> Iterator[str]:
    """`present` and `given` are by pool. None in place of `given` removes all quotas."""
    present_by_pool = {pool.lower(): values for pool, values in present.items()}
    for pool, values in (dict.fromkeys(present) if given is None else given).items():
        before = present_by_pool.get(pool.lower())
        after = None if values is None else changed_quota(before, values)
        if after != before:
            yield describe_quota_change(kind, name, pool, before, after)


def _differences(before: Values, given: Values, prefix: str = "") -> Iterator[str]:
    for field, value in given.items():
        old = before.get(field)
        if isinstance(value, dict):
            yield from _differences(old or {}, value, f"{prefix}{field}.")
        elif _format_value(value).lower() != _format_value(old).lower():
            yield f"{prefix}{field} from {_format_value(old)} to {_format_value(value)}"


def _format_value(value: object) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return " > ".join(value) or "none"
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
