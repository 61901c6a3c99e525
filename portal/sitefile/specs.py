"""What a site file holds, and the checks that need no database."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Field

from events.specs.outbound import OutboundSpec
from events.specs.webhooks import WebhookSpec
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
SINGLE_VALUE_SECTIONS = "access", "outbound", "policy", "currency"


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
    projects: Section[ProjectSpec] = Field(
        default=[], description="The leaves of that tree. All work runs in a project."
    )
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
    refuse_duplicates(site)
    return site


def scoped_key(entry: Mapping[str, Any]) -> tuple[str, ...]:
    """Identifies an entry whose name is unique only within its project or department."""
    return tuple((entry.get(field) or "").lower() for field in ("project", "department", "name"))


def _unique_key(spec: Any) -> Hashable:
    if isinstance(spec, GroupSpec):
        return spec.provider, spec.name
    if isinstance(spec, ScopedSpec):
        return scoped_key(dict(spec))
    return spec.email if isinstance(spec, PersonSpec) else spec.name.lower()


def refuse_duplicates(site: SiteFile) -> None:
    errors = FieldErrors()
    for section in SiteFile.model_fields:
        if section in SINGLE_VALUE_SECTIONS:
            continue
        name_field = "email" if section == "people" else "name"
        first_indexes: dict[Hashable, int] = {}
        for index, spec in enumerate(getattr(site, section)):
            first_index = first_indexes.setdefault(_unique_key(spec), index)
            if first_index != index:
                taken = f"'{getattr(spec, name_field)}' is already taken by {section}.{first_index}."
                errors.add(f"{section}.{index}.{name_field}", f"{taken} Names ignore letter case; choose another.")
    errors.raise_if_any()


def parents_first(departments: Sequence[DepartmentSpec]) -> Iterator[int]:
    """Yields the departments' indexes, each after that of its parent. Refuses parents that make a cycle."""
    index_by_name = {department.name.lower(): index for index, department in enumerate(departments)}
    yielded: set[int] = set()
    for start in range(len(departments)):
        chain: list[int] = []  # from `start` up to its highest ancestor that has not been yielded
        index: int | None = start
        while index is not None and index not in yielded:
            if index in chain:
                cycle = [*chain[chain.index(index) :], index]
                names = " > ".join(departments[link].name for link in cycle)
                raise Invalid.at(f"departments.{index}.parent", f"The parents make a cycle: {names}.")
            chain.append(index)
            index = index_by_name.get((departments[index].parent or "").lower())
        yielded.update(chain)
        yield from reversed(chain)
