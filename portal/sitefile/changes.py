"""Finds the entries of a site file that differ from the site, with a few queries however long the file is.

An entry is compared with what an export would write for its row. One that differs, or that is in doubt, goes to its
service, which decides what changes and who may change it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models.functions import Lower

from portal.sitefile.export import CATALOG, MAPPINGS, SiteWriter
from portal.sitefile.specs import SiteFile, place_and_name
from quotas.models import Pool
from quotas.specs.branches import BranchSpec
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.schema import Spec

_NOT_COMPARED = {"name", "members"}
_IN_ANY_CASE = "project", "department", "parent", "cluster"


@dataclass(frozen=True)
class Unchanged:
    paths: frozenset[str]  # of entries, such as projects.3
    scopes: Mapping[str, Scope]  # of those that are departments or projects, by path


def unchanged_entries(principal: Principal, site: SiteFile) -> Unchanged:
    """Hold or share the site's lock. Only what the principal manages can be among them."""
    writer = SiteWriter(principal, full=True)
    # Archiving a department archives all inside it, which an entry that says `archived: false` has to refuse.
    archives = any(department.archived for department in site.departments)
    scopes = _branches(writer, Scope.objects.departments(), "departments", site.departments, archives)
    scopes |= _branches(writer, Scope.objects.projects(), "projects", site.projects, archives)
    paths = set(scopes)

    if principal.is_administrator:
        paths |= _same_by_name("pools", site.pools, writer.pools(_named(Pool.objects.all(), site.pools)))
        paths |= _same_by_name("clusters", site.clusters, writer.clusters())

    for section, model in CATALOG.items():
        entries = getattr(site, section)
        written = writer.items(_named(model.objects.all(), entries)) if entries else []
        items = {place_and_name(item): item for item in written}
        for index, entry in enumerate(entries):
            if _is_same(entry, items.get(place_and_name(dict(entry)))):
                paths.add(f"{section}.{index}")
    return Unchanged(frozenset(paths), scopes)


def _same_by_name(section: str, entries: Sequence[Any], written: Iterable[Mapping[str, Any]]) -> set[str]:
    present = {row["name"].lower(): row for row in written}
    return {
        f"{section}.{index}" for index, entry in enumerate(entries) if _is_same(entry, present.get(entry.name.lower()))
    }


def _branches(
    writer: SiteWriter, rows: Any, section: str, entries: Sequence[BranchSpec], archives: bool
) -> dict[str, Scope]:
    if not entries:
        return {}
    principal = writer.principal
    managed = principal.where(Permission.ORGANISE) | principal.where(Permission.MANAGE_MEMBERS)
    scopes = list(_named(rows.filter(managed), entries).select_related("parent"))
    present = {scope.name.lower(): (scope, written) for scope, written in writer.branches(scopes).items()}
    unchanged = {}
    for index, entry in enumerate(entries):
        scope, written = present.get(entry.name.lower(), (None, None))
        may_be_archived = archives and "archived" in entry.model_fields_set and not entry.archived
        if scope and _is_same(entry, written) and not may_be_archived:
            unchanged[f"{section}.{index}"] = scope
    return unchanged


def _named(rows: Any, entries: Iterable[Any]) -> Any:
    return rows.alias(folded=Lower("name")).filter(folded__in={entry.name.lower() for entry in entries})


def _is_same(entry: Spec, written: Mapping[str, Any] | None) -> bool:
    if written is None:
        return False
    return _has_all(written, entry.model_dump(exclude_unset=True, exclude=_NOT_COMPARED))


def _has_all(written: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    return all(_has(field, written.get(field), value) for field, value in given.items())


def _has(field: str, present: Any, given: Any) -> bool:
    if given is None:
        return present is None or present is False or present in ([], {})
    if field == "quota":
        quotas = {pool.lower(): quota for pool, quota in present.items()}
        is_each_once = len({pool.lower() for pool in given}) == len(given)
        return is_each_once and all(
            quota is not None and pool.lower() in quotas and _has_all(quotas[pool.lower()], quota)
            for pool, quota in given.items()
        )
    if field in MAPPINGS:  # which keep the keys that a file leaves out
        return _has_all(present or {}, given)
    if field in _IN_ANY_CASE and present:
        return bool(present.lower() == given.lower())
    return bool(present == given)
