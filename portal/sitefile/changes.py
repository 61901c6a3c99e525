"""Finds the entries of a site file that differ from the site, with a few queries however long the file is.

An entry is compared with what an export would write for its row. One that differs, or that is in doubt, goes to its
service, which decides what changes and who may change it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import QuerySet
from django.db.models.functions import Lower

from portal.sitefile.export import CATALOG_MODELS, NESTED_SPECS, SiteExporter, managed_scopes_filter
from portal.sitefile.specs import SiteFile, scoped_key
from quotas.models import Pool
from quotas.specs.branches import BranchSpec
from quotas.specs.clusters import ClusterSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.schema import Spec

_NOT_COMPARED = {"name", "members"}
_CASE_INSENSITIVE_FIELDS = "project", "department", "parent", "cluster"

Rows = TypeVar("Rows", bound=QuerySet[Any])


@dataclass(frozen=True)
class UnchangedEntries:
    paths: frozenset[str]  # such as projects.3
    scopes: Mapping[str, Scope]  # by path, the rows of the entries that are departments or projects


def find_unchanged_entries(principal: Principal, site: SiteFile) -> UnchangedEntries:
    """The caller must hold or share the site's lock. An entry that the principal does not manage counts as changed."""
    exporter = SiteExporter(principal, full=True)
    archives = any(department.archived for department in site.departments)
    departments = Scope.objects.departments()
    scopes = _unchanged_branches(exporter, departments, "departments", site.departments, file_archives=archives)
    scopes |= _unchanged_branches(exporter, Scope.objects.projects(), "projects", site.projects, file_archives=archives)
    paths = set(scopes)

    if principal.is_administrator:
        exported_pools = exporter.export_pools(filter_by_names(Pool.objects.all(), site.pools))
        paths |= _unchanged_paths("pools", site.pools, exported_pools)
        paths |= _unchanged_paths("clusters", site.clusters, exporter.export_clusters())

    for section, model in CATALOG_MODELS.items():
        specs = getattr(site, section)
        if not specs:
            continue
        exported = exporter.export_catalog_items(filter_by_names(model.objects.all(), specs))
        exported_by_key = {scoped_key(entry): entry for entry in exported}
        for index, spec in enumerate(specs):
            if is_unchanged(spec, exported_by_key.get(scoped_key(dict(spec)))):
                paths.add(f"{section}.{index}")
    return UnchangedEntries(frozenset(paths), scopes)


def filter_by_names(rows: Rows, specs: Iterable[Any]) -> Rows:
    """Keeps the rows that are named as one of the specs is, in any letter case."""
    return rows.alias(lower_name=Lower("name")).filter(lower_name__in={spec.name.lower() for spec in specs})


def _unchanged_paths(
    section: str, specs: Sequence[PoolSpec | ClusterSpec], exported: Iterable[Mapping[str, Any]]
) -> set[str]:
    exported_by_name = {entry["name"].lower(): entry for entry in exported}
    return {
        f"{section}.{index}"
        for index, spec in enumerate(specs)
        if is_unchanged(spec, exported_by_name.get(spec.name.lower()))
    }


def _unchanged_branches(
    exporter: SiteExporter, rows: QuerySet[Scope], section: str, specs: Sequence[BranchSpec], *, file_archives: bool
) -> dict[str, Scope]:
    if not specs:
        return {}
    managed = rows.filter(managed_scopes_filter(exporter.principal))
    scopes = list(filter_by_names(managed, specs).select_related("parent"))
    scopes_by_name = {scope.name.lower(): scope for scope in scopes}
    exported = exporter.export_branches(scopes)
    unchanged = {}
    for index, spec in enumerate(specs):
        scope = scopes_by_name.get(spec.name.lower())
        # Archiving a department archives all inside it, which an entry that says `archived: false` has to refuse.
        may_conflict = file_archives and "archived" in spec.model_fields_set and not spec.archived
        if scope and is_unchanged(spec, exported[scope]) and not may_conflict:
            unchanged[f"{section}.{index}"] = scope
    return unchanged


def is_unchanged(spec: Spec, exported: Mapping[str, Any] | None) -> bool:
    if exported is None:
        return False
    return _fields_match(exported, given=spec.model_dump(exclude_unset=True, exclude=_NOT_COMPARED))


def _fields_match(saved: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Compares only the given fields, since a field that a file leaves out keeps its saved value."""
    return all(_field_matches(field, saved.get(field), given=value) for field, value in given.items())


def _field_matches(field: str, saved: Any, given: Any) -> bool:
    if given is None:
        return saved is None or saved is False or saved in ([], {})
    if field == "quota":
        return _quotas_match(saved, given=given)
    if field in NESTED_SPECS:
        return _fields_match(saved or {}, given=given)
    if field in _CASE_INSENSITIVE_FIELDS and saved:
        return bool(saved.lower() == given.lower())
    return bool(saved == given)


def _quotas_match(saved: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Both map pool names to quotas."""
    saved_quotas = {pool.lower(): quota for pool, quota in saved.items()}
    given_quotas = {pool.lower(): quota for pool, quota in given.items()}
    if len(given_quotas) != len(given):  # a pool is named twice, in different letter cases
        return False
    return all(
        quota is not None and pool in saved_quotas and _fields_match(saved_quotas[pool], given=quota)
        for pool, quota in given_quotas.items()
    )
