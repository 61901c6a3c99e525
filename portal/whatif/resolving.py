"""Finds the pools, departments and projects that a what-if's input names, and checks that its changes make sense."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from portal.simulator.descriptions import changed_quota
from portal.simulator.history import replayed_nodes
from portal.whatif.changed_site import check_branch
from portal.whatif.changes import Changes, NodeChange, QuotaChange, standing_quotas
from portal.whatif.limits import MAX_CHANGES
from portal.whatif.specs import WhatIfPoolSpec, WhatIfSpec
from quotas.models import Pool
from quotas.services.quotas import QUOTA_FIELDS
from quotas.specs.branches import QuotaSpec
from quotas.specs.pools import MAX_NODES
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Forbidden, Invalid


class _Entry(NamedTuple):
    path: str  # the prefix of its fields in the input
    scope: Scope
    quota: Mapping[str, QuotaSpec | None]


def organised_branches(principal: Principal) -> list[Scope]:
    """The site, or else the highest departments in which the principal sets quotas. It refuses whoever has none."""
    principal.require_somewhere(Permission.ORGANISE)
    organised = Scope.objects.allowing(principal, Permission.ORGANISE).exclude(kind=Scope.Kind.PROJECT)
    scopes = organised.open().without_rules().order_by("name")
    return [scope for scope in scopes if not (scope.parent_id and principal.can_above(Permission.ORGANISE, scope))]


def resolve_changes(principal: Principal, spec: WhatIfSpec) -> tuple[Scope, Changes]:
    """Returns the branch that the what-if is about, and those of its changes that differ from the present."""
    principal.require_somewhere(Permission.ORGANISE)
    if sum(len(entry.quota) for entry in [*spec.departments, *spec.projects]) > MAX_CHANGES:
        raise Invalid.at("", f"A what-if changes at most {MAX_CHANGES} quotas.")
    entries = _resolve_entries(principal, spec)
    branch = _resolve_branch(principal, spec, [entry.scope for entry in entries])
    changes = Changes(_node_changes(principal, spec), _quota_changes(principal, branch, entries))
    if not changes.all:
        raise Invalid.at("", "Nothing differs from the present. Change a quota, or a pool's number of nodes.")
    check_branch(branch, changes, {entry.scope.pk: entry.path for entry in entries})
    return branch, changes


def _resolve_entries(principal: Principal, spec: WhatIfSpec) -> list[_Entry]:
    entries: dict[int, _Entry] = {}
    for kind, specs in (Scope.Kind.DEPARTMENT, spec.departments), (Scope.Kind.PROJECT, spec.projects):
        for index, entry in enumerate(specs):
            path = f"{kind}s.{index}."
            scope = Scope.objects.visible_to(principal).filter(kind=kind).resolve(entry.name, f"{path}name", kind)
            principal.require(Permission.ORGANISE, scope)
            if scope.archived:
                raise Invalid.at(f"{path}name", f"The {scope.label} is archived, so its work is not replayed.")
            if scope.has_ended:
                raise Invalid.at(f"{path}name", f"The {scope.label} has ended, so its work is not replayed.")
            if scope.pk in entries:
                raise Invalid.at(f"{path}name", f"The {scope.label} is given twice.")
            entries[scope.pk] = _Entry(path, scope, entry.quota)
    return list(entries.values())


def _resolve_branch(principal: Principal, spec: WhatIfSpec, changed: list[Scope]) -> Scope:
    if spec.department:
        departments = Scope.objects.visible_to(principal).departments()
        candidates = [departments.resolve(spec.department, "department", "department")]
        principal.require(Permission.ORGANISE, candidates[0])
    else:
        candidates = organised_branches(principal)
    if not candidates:
        raise Forbidden("Only the administrator of a department or of the site may ask what if.")
    around = [branch for branch in candidates if all(branch.pk in scope.lineage for scope in changed)]
    if len(around) != 1:
        names = ", ".join(branch.name for branch in candidates)
        raise Invalid.at("department", f"A what-if is about one department, which holds all its changes: {names}.")
    return around[0]


def _resolve_pool(principal: Principal, name: str, field: str) -> Pool:
    pool = Pool.objects.visible_to(principal).resolve(name, field)
    pool.require_in_use(field)
    return pool


def _node_changes(principal: Principal, spec: WhatIfSpec) -> list[NodeChange]:
    changes: dict[int, NodeChange] = {}
    for index, entry in enumerate(spec.pools):
        pool = _resolve_pool(principal, entry.name, f"pools.{index}.name")
        if pool.pk in changes:
            raise Invalid.at(f"pools.{index}.name", f"Pool {pool.name} is given twice.")
        changes[pool.pk] = _node_change(pool, entry, f"pools.{index}.{'more_gpus' if entry.more_gpus else 'nodes'}")
    return [change for change in changes.values() if change.before != change.after]


def _node_change(pool: Pool, entry: WhatIfPoolSpec, field: str) -> NodeChange:
    if bool(entry.nodes) == bool(entry.more_gpus):
        raise Invalid.at(field, "Give either the number of `nodes`, or `more_gpus`.")
    nodes = replayed_nodes(pool)
    if not nodes.size:
        message = f"Pool {pool.name} has no node yet, and declares no size of node, so none can be added."
        raise Invalid.at(field, message)
    after = entry.nodes or 0
    more_gpus = 0
    if entry.more_gpus:
        if not nodes.size.gpus:
            raise Invalid.at(field, f"The nodes of pool {pool.name} have no GPUs. Give its number of nodes instead.")
        more_nodes = ceil(entry.more_gpus / nodes.size.gpus)
        after = nodes.number + more_nodes
        more_gpus = more_nodes * nodes.size.gpus
        if after > MAX_NODES:
            raise Invalid.at(field, f"That would make {after:,} nodes, and a pool has at most {MAX_NODES:,}.")
    scales_quotas = bool(entry.more_gpus) if entry.scale_quotas is None else entry.scale_quotas
    return NodeChange(pool.pk, pool.name, nodes.number, after, more_gpus, scales_quotas and nodes.number > 0)


def _quota_changes(principal: Principal, branch: Scope, entries: list[_Entry]) -> list[QuotaChange]:
    pools: dict[str, Pool] = {}  # by the name as it was given
    for entry in entries:
        for name in entry.quota.keys() - pools.keys():
            pools[name] = _resolve_pool(principal, name, f"{entry.path}quota.{name}")
    standing = standing_quotas(branch, [pool.pk for pool in pools.values()])
    changes = {}
    for path, scope, quota in entries:
        for name, spec in quota.items():
            pool = pools[name]
            key = scope.pk, pool.pk
            if key in changes:
                raise Invalid.at(f"{path}quota.{name}", f"Pool {pool.name} is given twice.")
            before = standing[key].values if key in standing else None
            after = changed_quota(before, spec.given(*QUOTA_FIELDS)) if spec else None
            changes[key] = QuotaChange(scope.pk, pool.pk, scope.kind, scope.name, pool.name, before, after)
    return [change for change in changes.values() if change.before != change.after]
