"""The quotas as a what-if's replay has them: changed, with today's temporary quota, and with room above the branch."""

from collections.abc import Mapping
from typing import Any

from portal.simulator.descriptions import QUOTA_DEFAULTS
from portal.simulator.history import add_temporary_quota
from portal.whatif.changes import Changes, QuotaKey
from quotas.models import Pool, Quota
from quotas.rules.quota_tree import QuotaNode, check_quota_tree
from quotas.services.quotas import QUOTA_FIELDS
from tenants.models import Scope


def check_branch(branch: Scope, changes: Changes, input_paths: Mapping[int, str]) -> None:
    """Refuses quotas that do not add up inside the branch. An error about more than that would name its siblings."""
    quotas = _changed_quotas(changes)
    scopes = Scope.objects.filter(path__startswith=branch.path).without_rules().in_bulk()
    pool_names = {change.pool_id: change.pool for change in changes.all}
    nodes = []
    for (scope_id, pool_id), quota in sorted(quotas.items()):
        scope = scopes.get(scope_id)
        if not scope:
            continue
        parent = scopes.get(scope.parent_id)
        nodes.append(
            QuotaNode(
                name=scope.name,
                kind=scope.kind,
                department=parent.name_if(Scope.Kind.DEPARTMENT) if parent else None,
                pool=pool_names[pool_id],
                guaranteed=quota.guaranteed,
                limit=quota.limit,
                path=input_paths.get(scope_id),
            )
        )
    check_quota_tree(nodes)


def site_changes(branch: Scope, changes: Changes) -> dict[str, Any]:
    """The site file that a replay lays over `present_site`. The caller has checked that all it names still exists."""
    quotas = _changed_quotas(changes)
    keys = {change.key for change in changes.quotas} | _make_room_above(branch, changes, quotas)
    keys |= _scale_quotas(changes, quotas)
    scopes = Scope.objects.without_rules().in_bulk({scope_id for scope_id, _ in keys})
    pools = Pool.objects.in_bulk(changes.pool_ids)
    document: dict[str, Any] = {
        "pools": [{"name": pools[change.pool_id].name, "nodes": change.after} for change in changes.nodes],
        "departments": [],
        "projects": [],
    }
    for scope in scopes.values():
        by_pool = {
            pools[pool_id].name: _values_of(quotas.get((scope_id, pool_id)))
            for scope_id, pool_id in keys
            if scope_id == scope.pk
        }
        document[f"{scope.kind}s"].append({"name": scope.name, "quota": by_pool})
    return document


def _values_of(quota: Quota | None) -> dict[str, Any] | None:
    return {field: getattr(quota, field) for field in QUOTA_FIELDS} if quota else None


def _changed_quotas(changes: Changes) -> dict[QuotaKey, Quota]:
    """All the quotas in the changed pools. Nothing is saved."""
    saved = Quota.objects.filter(pool__in=changes.pool_ids, scope__archived=False, scope__has_ended=False)
    quotas = {(quota.scope_id, quota.pool_id): quota for quota in saved}
    for change in changes.quotas:
        quotas[change.key] = Quota(
            scope_id=change.scope_id,
            pool_id=change.pool_id,
            is_temporary=change.after is None,  # so that only temporary quota keeps it
            **(change.after or QUOTA_DEFAULTS),
        )
    add_temporary_quota(quotas.values())
    return {key: quota for key, quota in quotas.items() if not quota.is_temporary}


def _scale_quotas(changes: Changes, quotas: dict[QuotaKey, Quota]) -> set[QuotaKey]:
    """Keeps each quota's part of a pool that changes size, or else limits could leave new nodes unused. Returns keys.

    Rounding down keeps the guarantees inside a department within its own.
    """
    by_pool = {change.pool_id: change for change in changes.nodes if change.scales_quotas}
    keys = {key for key in quotas if key[1] in by_pool}
    for key in keys:
        change = by_pool[key[1]]
        quota = quotas[key]
        quota.guaranteed = quota.guaranteed * change.after // change.before
        if quota.limit:
            quota.limit = max(1, quota.limit * change.after // change.before)
    return keys


def _make_room_above(branch: Scope, changes: Changes, quotas: dict[QuotaKey, Quota]) -> set[QuotaKey]:
    """Raises the guarantees of the departments above the branch as far as its own needs. Returns their keys.

    A head may not learn how much those departments have left to give, so their what-if cannot be refused for that.
    """
    pool_ids = [change.pool_id for change in changes.quotas if change.scope_id == branch.pk and change.after]
    keys = set()
    for department_id in reversed(branch.lineage[1:-1]):
        child_ids = list(Scope.objects.filter(parent=department_id).values_list("pk", flat=True))
        for pool_id in pool_ids:
            needed = sum(quotas[child, pool_id].guaranteed for child in child_ids if (child, pool_id) in quotas)
            quota = quotas.setdefault((department_id, pool_id), Quota())
            quota.guaranteed = max(quota.guaranteed, needed)
            if quota.limit is not None:
                quota.limit = max(quota.limit, needed)
            keys.add((department_id, pool_id))
    return keys
