"""What a site file holds, and the checks that need no database."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Field

from events.entries import OutboundEntry, WebhookEntry
from quotas.entries import ClusterEntry, Currency, DepartmentEntry, PolicyEntry, PoolEntry, ProjectEntry
from tenants.entries import AccessEntry, CustomRoleEntry, GroupEntry, PersonEntry, ProviderEntry, ScopedEntry
from turnwell.errors import Invalid, Problems
from turnwell.schema import Entry
from workloads.data_entries import DataSourceEntry
from workloads.entries import EnvironmentEntry, PresetEntry, TemplateEntry

T = TypeVar("T")
Section = Annotated[list[T], Field(max_length=10_000)]


class SiteFile(Entry):
    null_is_absent = True

    access: AccessEntry | None = None
    outbound: OutboundEntry | None = None
    policy: PolicyEntry | None = None
    currency: Currency | None = None
    providers: Section[ProviderEntry] = []
    roles: Section[CustomRoleEntry] = []
    clusters: Section[ClusterEntry] = []
    pools: Section[PoolEntry] = []
    departments: Section[DepartmentEntry] = []
    projects: Section[ProjectEntry] = []
    people: Section[PersonEntry] = []
    groups: Section[GroupEntry] = []
    environments: Section[EnvironmentEntry] = []
    presets: Section[PresetEntry] = []
    data_sources: Section[DataSourceEntry] = []
    templates: Section[TemplateEntry] = []
    webhooks: Section[WebhookEntry] = []


def parse_site(document: object) -> SiteFile:
    site = SiteFile.parse(document)
    _refuse_repeats(site)
    return site


def place_and_name(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """Tells apart the things that are named within their project or department."""
    return tuple((entry.get(field) or "").lower() for field in ("project", "department", "name"))


def _key(entry: Any) -> Hashable:
    if isinstance(entry, GroupEntry):
        return entry.provider, entry.name
    if isinstance(entry, ScopedEntry):
        return place_and_name(dict(entry))
    return entry.email if isinstance(entry, PersonEntry) else entry.name.lower()


def _refuse_repeats(site: SiteFile) -> None:
    problems = Problems()
    for section in (name for name in SiteFile.model_fields if name not in ("access", "outbound", "policy", "currency")):
        field, first = "email" if section == "people" else "name", dict[Hashable, int]()
        for index, entry in enumerate(getattr(site, section)):
            name = getattr(entry, field)
            key = _key(entry)
            if first.setdefault(key, index) != index:
                taken = f"'{name}' is already taken by {section}.{first[key]}."
                problems.add(f"{section}.{index}.{field}", f"{taken} Names ignore letter case; choose another.")
    problems.refuse()


def parents_first(departments: Sequence[DepartmentEntry]) -> Iterator[int]:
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
