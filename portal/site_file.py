"""Applies a site file: all or nothing, through the same services as the pages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from django.db import transaction
from django.db.models import Max
from pydantic import Field

from quotas.entries import ClusterEntry, DepartmentEntry, PoolEntry, ProjectEntry
from quotas.services.branches import reorganising
from quotas.services.pools import save_cluster, save_pool
from quotas.warnings import pool_warnings
from tenants.entries import PersonEntry
from tenants.models import AuditEntry
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services.members import save_people
from tenants.services.saving import Saving
from turnwell.errors import Invalid, Problems, under
from turnwell.schema import Entry
from workloads.entries import EnvironmentEntry, PresetEntry
from workloads.services.catalog import save_environment, save_preset

T = TypeVar("T")
Section = Annotated[list[T], Field(max_length=10_000)]


class SiteFile(Entry):
    null_is_absent = True

    clusters: Section[ClusterEntry] = []
    pools: Section[PoolEntry] = []
    departments: Section[DepartmentEntry] = []
    projects: Section[ProjectEntry] = []
    people: Section[PersonEntry] = []
    environments: Section[EnvironmentEntry] = []
    presets: Section[PresetEntry] = []


@dataclass(frozen=True)
class Applied:
    dry_run: bool
    changes: list[AuditEntry]
    warnings: list[str]


@transaction.atomic
def apply_site(principal: Principal, document: object, *, dry_run: bool = False) -> Applied:
    principal.require_somewhere(Permission.MANAGE_CATALOG)
    site = SiteFile.parse(document)
    _refuse_repeats(site)
    last_entry = AuditEntry.objects.aggregate(last=Max("pk"))["last"] or 0

    with reorganising(principal) as changes:
        _save_each(principal, "clusters", site.clusters, save_cluster)
        _save_each(principal, "pools", site.pools, save_pool)
        for index in _parents_first(site.departments):
            changes.save(site.departments[index], Saving.EITHER, f"departments.{index}")
        for index, project in enumerate(site.projects):
            changes.save(project, Saving.EITHER, f"projects.{index}")
    _save_each(principal, "environments", site.environments, save_environment)
    _save_each(principal, "presets", site.presets, save_preset)
    with under("people"):
        save_people(principal, site.people)

    entries = AuditEntry.objects.filter(pk__gt=last_entry, request_id=principal.request_id).order_by("pk")
    applied = Applied(dry_run, list(entries), pool_warnings() if principal.is_administrator else [])
    transaction.set_rollback(dry_run)
    return applied


def _save_each(principal: Principal, section: str, entries: Sequence[Entry], save: Any) -> None:
    problems = Problems()
    for index, entry in enumerate(entries):
        with problems.under(f"{section}.{index}"):
            save(principal, entry, Saving.EITHER)
    problems.refuse()


def _refuse_repeats(site: SiteFile) -> None:
    problems = Problems()
    for section in SiteFile.model_fields:
        field, first = "email" if section == "people" else "name", dict[str, int]()
        for index, entry in enumerate(getattr(site, section)):
            name = getattr(entry, field)
            if first.setdefault(name.lower(), index) != index:
                taken = f"'{name}' is already taken by {section}.{first[name.lower()]}."
                problems.add(f"{section}.{index}.{field}", f"{taken} Names ignore letter case; choose another.")
    problems.refuse()


def _parents_first(departments: Sequence[DepartmentEntry]) -> Iterator[int]:
    index_of = {department.name.lower(): index for index, department in enumerate(departments)}
    done: set[int] = set()
    for start in range(len(departments)):
        chain: list[int] = []
        index: int | None = start
        while index is not None and index not in done:
            if index in chain:
                names = " > ".join(departments[link].name for link in [*chain[chain.index(index) :], index])
                raise Invalid.at(f"departments.{index}.parent", f"The parents make a cycle: {names}.")
            chain.append(index)
            index = index_of.get((departments[index].parent or "").lower())
        done.update(chain)
        yield from reversed(chain)
