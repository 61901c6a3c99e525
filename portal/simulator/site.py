"""Builds the scheduler's pools from site files. A later file changes an earlier one as `turnwell apply` would."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from portal.sitefile.specs import SiteFile, parents_first
from quotas.rules.quota_tree import QuotaNode, check_quota_tree
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.sizing import declared_node
from quotas.scheduler.state import DEFAULT_HOLD_AFTER_SECONDS, PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.specs.branches import DepartmentSpec
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from turnwell.errors import Invalid, unknown_name_message
from turnwell.schema import Spec

Values = dict[str, Any]


@dataclass(frozen=True)
class Project:
    key: int
    name: str


@dataclass(frozen=True)
class SimulatedSite:
    """Both are keyed by name, in lower case."""

    pools: dict[str, PoolState]
    projects: dict[str, Project]


def build_site(files: Sequence[SiteFile]) -> SimulatedSite:
    """Errors name places in the last file."""
    pools = _merged(file.pools for file in files)
    list(parents_first(files[-1].departments))  # so that a cycle is named by its place in that file
    always_there = [DepartmentSpec(name=DEFAULT_DEPARTMENT)]
    departments = _merged([always_there, *(file.departments for file in files)], "departments")
    projects = _merged((file.projects for file in files), "projects")
    if not pools:
        raise Invalid.at("pools", "There is no pool to replay on. Add one, with `nodes` and `node`.")
    entries = [DepartmentSpec(name=each["name"], parent=each.get("parent")) for each in departments.values()]
    listed = list(departments.values())
    scopes = [
        *(("department", listed[index]) for index in parents_first(entries)),
        *(("project", each) for each in projects.values()),
    ]

    branches: dict[str, dict[int, QuotaTreeNode]] = {name: {} for name in pools}
    keys: dict[tuple[str, str], int] = {}
    stakes = []
    for key, (kind, scope) in enumerate(scopes):
        keys[kind, scope["name"].lower()] = key
        above = _department_of(kind, scope, departments)
        for name, quota in (scope.get("quota") or {}).items():
            if name not in pools:
                choices = (pool["name"] for pool in pools.values())
                raise Invalid.at(f"{scope['path']}quota.{name}", unknown_name_message("pool", name, choices))
            if quota is None or scope.get("archived"):
                continue
            parent = branches[name].get(keys["department", above.lower()]) if above else None
            guaranteed, limit, weight = quota.get("guaranteed") or 0, quota.get("limit"), quota.get("weight")
            weight, rank = 1 if weight is None else weight, quota.get("rank") or 0
            branches[name][key] = QuotaTreeNode(scope["name"], parent, guaranteed, limit, weight, rank)
            path = scope["path"] or None
            stakes.append(QuotaNode(scope["name"], kind, above, pools[name]["name"], guaranteed, limit, path))
    check_quota_tree(stakes)
    return SimulatedSite(
        {name: _pool(values, branches[name]) for name, values in pools.items()},
        {name: Project(keys["project", name], values["name"]) for name, values in projects.items()},
    )


def _merged(sections: Iterable[Sequence[Spec]], section: str = "pools") -> dict[str, Values]:
    merged: dict[str, Values] = {}
    for entries in sections:
        for values in merged.values():
            values["path"] = ""
        for index, entry in enumerate(entries):
            given = given_values(entry)
            values = merged.setdefault(given["name"].lower(), {"name": given["name"]})
            _overlay(values, given | {"name": values["name"], "path": f"{section}.{index}."})
    return merged


def given_values(value: Any) -> Any:
    """An entry as plain mappings of the fields that its file had. The entries in a list stay as they are."""
    if isinstance(value, Spec):
        return {name: given_values(getattr(value, name)) for name in value.model_fields_set}
    return {name.lower(): given_values(each) for name, each in value.items()} if isinstance(value, dict) else value


def _overlay(values: Values, changes: Values) -> None:
    for name, change in changes.items():
        if isinstance(change, dict) and isinstance(values.get(name), dict):
            _overlay(values[name], change)
        else:
            values[name] = change


def _department_of(kind: str, scope: Values, departments: dict[str, Values]) -> str | None:
    field = "parent" if kind == "department" else "department"
    name = scope.get(field)
    if not name and kind == "department":
        return None
    if not (found := departments.get((name or DEFAULT_DEPARTMENT).lower())):
        choices = (each["name"] for each in departments.values())
        raise Invalid.at(f"{scope['path']}{field}", unknown_name_message("department", str(name), choices))
    return found["name"]


def _pool(values: Values, branches: dict[int, QuotaTreeNode]) -> PoolState:
    name, node, uncharged = values["name"], values.get("node") or {}, values.get("uncharged") or {}
    count = values.get("max_nodes") or (1 if values.get("nodes") is None else values["nodes"])
    size = declared_node(node.get("gpus"), node.get("cpu"), node.get("memory"))
    if count and not size:
        advice = "A replay needs `nodes`, and their size, such as {gpus: 8, cpu: 96, memory: 768Gi}."
        raise Invalid.at(f"{values['path']}node", advice)
    rules = SchedulingRules(
        node=size,
        uncharged_cpu=uncharged.get("cpu"),
        uncharged_memory=uncharged.get("memory"),
        min_runtime=values.get("min_runtime") or 0,
        hold_after=values.get("hold_after") or DEFAULT_HOLD_AFTER_SECONDS,
        half_life=values.get("borrowing_half_life") or 0,
    )
    nodes = [NodeState(f"{name}-{number}", size, size) for number in range(1, count + 1)] if size else []
    return PoolState(name, nodes, branches, rules)


Site = SimulatedSite  # MOVED
