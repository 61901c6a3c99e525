"""What a site file holds, and the checks that need no database."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Field

from events.specs.outbound import OutboundSpec
from events.specs.subscriptions import WebhookSpec
from quotas.specs.branches import DepartmentSpec, PolicySpec, ProjectSpec
from quotas.specs.clusters import ClusterSpec
from quotas.specs.pools import PoolSpec
from quotas.specs.prices import Currency
from tenants.specs.accounts import AccessSpec, CustomRoleSpec, GroupSpec, PersonSpec, ProviderSpec, ScopedSpec
from turnwell.errors import FieldErrors, Invalid
from turnwell.schema import Spec
from workloads.specs.data import DataSourceSpec
from workloads.specs.workloads import EnvironmentSpec, PresetSpec, TemplateSpec

T = TypeVar("T")
Section = Annotated[list[T], Field(max_length=10_000)]


class SiteFile(Spec):
    null_is_absent = True

    access: AccessSpec | None = Field(
        default=None, description="From where the portal can be reached, and how people sign in."
    )
    outbound: OutboundSpec | None = Field(
        default=None, description="Which internal addresses the portal may call for tenants."
    )
    policy: PolicySpec | None = Field(
        default=None, description="Limits on all work. Departments and projects can only tighten them."
    )
    currency: Currency | None = Field(default=None, description="The code of the currency of all prices, such as USD.")
    providers: Section[ProviderSpec] = Field(default=[], description="Identity providers, for SSO.")
    roles: Section[CustomRoleSpec] = Field(default=[], description="Custom roles.")
    clusters: Section[ClusterSpec] = Field(
        default=[], description="Kubernetes clusters. The one named default always exists."
    )
    pools: Section[PoolSpec] = Field(default=[], description="Groups of like nodes.")
    departments: Section[DepartmentSpec] = Field(default=[], description="The inner nodes of the organisation's tree.")
    projects: Section[ProjectSpec] = Field(default=[], description="Its leaves. All work runs in a project.")
    people: Section[PersonSpec] = Field(default=[], description="People, with their roles.")
    groups: Section[GroupSpec] = Field(default=[], description="SSO groups, with their roles.")
    environments: Section[EnvironmentSpec] = Field(
        default=[], description="Images with their defaults, for people to choose."
    )
    presets: Section[PresetSpec] = Field(default=[], description="Named sizes.")
    data_sources: Section[DataSourceSpec] = Field(
        default=[], description="Volumes, NFS shares, buckets and Git repositories."
    )
    templates: Section[TemplateSpec] = Field(default=[], description="Parts of workload files that people start from.")
    webhooks: Section[WebhookSpec] = Field(default=[], description="Addresses that events are sent to.")


def parse_site(document: object) -> SiteFile:
    site = SiteFile.parse(document)
    _refuse_repeats(site)
    return site


def place_and_name(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """Tells apart the things that are named within their project or department."""
    return tuple((entry.get(field) or "").lower() for field in ("project", "department", "name"))


def _key(entry: Any) -> Hashable:
    if isinstance(entry, GroupSpec):
        return entry.provider, entry.name
    if isinstance(entry, ScopedSpec):
        return place_and_name(dict(entry))
    return entry.email if isinstance(entry, PersonSpec) else entry.name.lower()


def _refuse_repeats(site: SiteFile) -> None:
    problems = FieldErrors()
    for section in (name for name in SiteFile.model_fields if name not in ("access", "outbound", "policy", "currency")):
        field, first = "email" if section == "people" else "name", dict[Hashable, int]()
        for index, entry in enumerate(getattr(site, section)):
            name = getattr(entry, field)
            key = _key(entry)
            if first.setdefault(key, index) != index:
                taken = f"'{name}' is already taken by {section}.{first[key]}."
                problems.add(f"{section}.{index}.{field}", f"{taken} Names ignore letter case; choose another.")
    problems.raise_if_any()


def parents_first(departments: Sequence[DepartmentSpec]) -> Iterator[int]:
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
