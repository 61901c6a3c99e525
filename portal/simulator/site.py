"""Builds the scheduler's pools from site files. A later file changes an earlier one as `turnwell apply` would."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from portal.simulator.nodes import NodeRow
from portal.sitefile.specs import SiteFile, parents_first
from quotas.rules.quota_tree import QuotaNode, check_quota_tree
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources
from quotas.scheduler.sizing import declared_node
from quotas.scheduler.state import DEFAULT_HOLD_AFTER_SECONDS, PoolState, SchedulingRules
from quotas.scheduler.topology import numbered_domains
from quotas.scheduler.tree import QuotaTreeNode
from quotas.specs.branches import DepartmentSpec
from tenants.specs.accounts import DEFAULT_DEPARTMENT
from turnwell.errors import Invalid, unknown_name_message
from turnwell.schema import Spec

# The fields that the files give for a pool, a department or a project. Beside them, "path" is the prefix of those
# fields in the last file, for errors, and is empty if that file does not have the entry.
_Entry = dict[str, Any]
_Section = dict[str, _Entry]  # by name, in lower case


@dataclass(frozen=True)
class SimulatedProject:
    key: int  # in its pools' `branches`
    name: str


@dataclass(frozen=True)
class SimulatedSite:
    """Pools and projects are keyed by name, in lower case."""

    pools: dict[str, PoolState]
    projects: dict[str, SimulatedProject]


def build_site(
    files: Sequence[SiteFile], nodes: Sequence[NodeRow] = (), *, real_nodes: Sequence[NodeRow] = ()
) -> SimulatedSite:
    """Errors name places in the last file.

    A pool that has any of `nodes` has just those. Any other has as many nodes as the files declare, of the declared
    size, with the labels of its `real_nodes`.
    """
    list(parents_first(files[-1].departments))  # so that a cycle is named by its place in that file
    built_in = [DepartmentSpec(name=DEFAULT_DEPARTMENT)]
    pools = _merge_section("pools", (file.pools for file in files))
    departments = _merge_section("departments", [built_in, *(file.departments for file in files)])
    projects = _merge_section("projects", (file.projects for file in files))
    if not pools:
        raise Invalid.at("pools", "There is no pool to replay on. Add one, with `nodes` and `node`.")
    branches = _build_branches(pools, departments, projects)
    numbered_projects = enumerate(projects.items(), start=len(departments))
    return SimulatedSite(
        pools={name: _build_pool(pool, branches[name], nodes, real_nodes) for name, pool in pools.items()},
        projects={name: SimulatedProject(key, project["name"]) for key, (name, project) in numbered_projects},
    )


def given_values(value: Any) -> Any:
    """A spec as plain mappings of the fields that its file had. The specs in a list stay as they are."""
    if isinstance(value, Spec):
        return {name: given_values(getattr(value, name)) for name in value.model_fields_set}
    if isinstance(value, dict):
        return {name.lower(): given_values(inner) for name, inner in value.items()}
    return value


def _merge_section(section: str, specs_by_file: Iterable[Sequence[Spec]]) -> _Section:
    merged: _Section = {}
    for specs in specs_by_file:
        for entry in merged.values():
            entry["path"] = ""
        for index, spec in enumerate(specs):
            given = given_values(spec)
            entry = merged.setdefault(given["name"].lower(), {"name": given["name"]})
            _overlay(entry, given | {"name": entry["name"], "path": f"{section}.{index}."})
    return merged


def _overlay(values: dict[str, Any], changes: dict[str, Any]) -> None:
    for name, change in changes.items():
        if isinstance(change, dict) and isinstance(values.get(name), dict):
            _overlay(values[name], change)
        else:
            values[name] = change


def _build_branches(pools: _Section, departments: _Section, projects: _Section) -> dict[str, dict[int, QuotaTreeNode]]:
    """Every pool's tree of quotas, checked. The keys number the departments, parents first, and then the projects."""
    entries = list(departments.values())
    specs = [DepartmentSpec(name=entry["name"], parent=entry.get("parent")) for entry in entries]
    scopes = [("department", entries[index]) for index in parents_first(specs)]
    scopes += [("project", entry) for entry in projects.values()]

    branches: dict[str, dict[int, QuotaTreeNode]] = {name: {} for name in pools}
    department_keys: dict[str, int] = {}
    quotas_to_check = []
    ended_departments: set[str] = set()
    today = datetime.now(UTC).date().isoformat()  # `simulate` runs without settings
    for key, (kind, scope) in enumerate(scopes):
        if kind == "department":
            department_keys[scope["name"]] = key
        department = _department_of(kind, scope, departments)
        has_ended = department in ended_departments or str(scope.get("ends") or date.max) <= today
        if has_ended and kind == "department":
            ended_departments.add(scope["name"])
        for pool_name, quota in (scope.get("quota") or {}).items():
            if pool_name not in pools:
                message = unknown_name_message("pool", pool_name, (pool["name"] for pool in pools.values()))
                raise Invalid.at(f"{scope['path']}quota.{pool_name}", message)
            if quota is None or scope.get("archived") or has_ended:
                continue
            branch = QuotaTreeNode(
                scope["name"],
                parent=branches[pool_name].get(department_keys[department]) if department else None,
                promised=quota.get("guaranteed") or 0,
                limit=quota.get("limit"),
                weight=1 if quota.get("weight") is None else quota["weight"],
                rank=quota.get("rank") or 0,
            )
            branches[pool_name][key] = branch
            quotas_to_check.append(
                QuotaNode(
                    name=branch.name,
                    kind=kind,
                    department=department,
                    pool=pools[pool_name]["name"],
                    guaranteed=branch.promised,
                    limit=branch.limit,
                    path=scope["path"] or None,
                )
            )
    check_quota_tree(quotas_to_check)
    return branches


def _department_of(kind: str, scope: _Entry, departments: _Section) -> str | None:
    """The name of the department that the scope is in, as that department spells it."""
    field = "parent" if kind == "department" else "department"
    name = scope.get(field)
    if not name and kind == "department":
        return None
    department = departments.get((name or DEFAULT_DEPARTMENT).lower())
    if not department:
        names = (entry["name"] for entry in departments.values())
        raise Invalid.at(f"{scope['path']}{field}", unknown_name_message("department", str(name), names))
    return department["name"]


def _build_pool(
    entry: _Entry, branches: dict[int, QuotaTreeNode], listed: Sequence[NodeRow], real_nodes: Sequence[NodeRow]
) -> PoolState:
    name = entry["name"]
    node = entry.get("node") or {}
    uncharged = entry.get("uncharged") or {}
    size = declared_node(gpus=node.get("gpus"), cpu=node.get("cpu"), memory=node.get("memory"))
    rules = SchedulingRules(
        node=size,
        uncharged_cpu=uncharged.get("cpu"),
        uncharged_memory=uncharged.get("memory"),
        min_runtime=entry.get("min_runtime") or 0,
        hold_after=entry.get("hold_after") or DEFAULT_HOLD_AFTER_SECONDS,
        half_life=entry.get("borrowing_half_life") or 0,
        gpu_sharing=bool(entry.get("gpu_sharing")),
        topology=tuple(key.lower() for key in entry.get("topology") or ()),
    )
    nodes = [
        NodeState(row.name, row.size, row.size, domains=_domains_of(row, rules))
        for row in listed
        if row.pool == name.lower()
    ]
    if not nodes:
        layout = sorted(_domains_of(row, rules) for row in real_nodes if row.pool == name.lower())
        nodes = _declared_nodes(entry, size, layout)
    return PoolState(name, nodes, branches, rules)


def _domains_of(row: NodeRow, rules: SchedulingRules) -> tuple[str, ...]:
    return tuple(row.labels.get(key, "") for key in rules.topology)


def _declared_nodes(entry: _Entry, size: Resources | None, layout: Sequence[tuple[str, ...]]) -> list[NodeState]:
    """`layout` has the domains of the real nodes. Nodes beyond those are laid out likewise, in new domains."""
    declared_count = 1 if entry.get("nodes") is None else entry["nodes"]
    count = entry.get("max_nodes") or declared_count
    if not count:
        return []
    if not size:
        advice = "A replay needs `nodes`, and their size, such as {gpus: 8, cpu: 96, memory: 768Gi}."
        raise Invalid.at(f"{entry['path']}node", f"{advice} Or list the pool's nodes in a file, for --nodes.")
    levels = entry.get("topology") or ()
    if entry.get("nodes_per_domain") or not layout:
        labels = (numbered_domains(levels, entry.get("nodes_per_domain") or (), index) for index in range(count))
        layout = [tuple(one.get(level, "") for level in levels) for one in labels]
    nodes = []
    for index in range(count):
        copy, place = divmod(index, len(layout))
        domains = tuple(f"{domain} ({copy + 1})" if domain and copy else domain for domain in layout[place])
        nodes.append(NodeState(f"{entry['name']}-{index + 1}", size, size, domains=domains))
    return nodes
