"""Finds pinned data sources and credentials that have been moved or deleted, and whose names now find other rows.

Repeating such a workload by its names would quietly give it the namesake, so the repeat is refused.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenants.models import Scope
from turnwell.errors import FieldErrors
from turnwell.references import bare_name
from workloads.models import Credential, DataSource
from workloads.models.credentials import CredentialQuerySet
from workloads.models.data import DataSourceQuerySet


@dataclass(frozen=True)
class LostPin:
    field: str  # of a workload file
    noun: str
    namesake: DataSource | Credential

    @property
    def detail(self) -> str:
        return (
            f"The {self.noun} '{self.namesake.name}' that it used has been moved or deleted, and that name now finds "
            f"another, {self.namesake.full_name}."
        )


def lost_pins(pinned: Mapping[str, Any], project: Scope) -> list[LostPin]:
    """`pinned` is from `pinned_fields`. A name that finds nothing at all is left for the submission to refuse."""
    pins = pinned.get("pins", {})
    lost = []
    for field, name, pin in _pinned_sources(pinned):
        namesake = _namesake_in_place_of(pin, name, DataSource.objects.usable_in(project))
        if namesake:
            lost.append(LostPin(field, "data source", namesake))
    for reference, pin in pins.get("credentials", {}).items():
        shared = Credential.objects.filter(owner=None, scope__in=project.lineage).nameable().nearest_first()
        namesake = _namesake_in_place_of(pin, bare_name(reference), shared)
        if namesake:
            lost.append(LostPin("credentials", "credential", namesake))
    return lost


def require_pins_hold(pinned: Mapping[str, Any], project: Scope, replaced: Collection[str] = ()) -> None:
    """`replaced` are the fields that the new request gives afresh."""
    errors = FieldErrors()
    for lost in lost_pins(pinned, project):
        if lost.field not in replaced:
            errors.add(lost.field, f"{lost.detail} To use it, rerun with {lost.namesake.full_name} in `{lost.field}`.")
    errors.raise_if_any()


def _pinned_sources(pinned: Mapping[str, Any]) -> Iterator[tuple[str, str, int]]:
    """The file's field, the name and the pin of each."""
    for mount in pinned.get("data", []):
        if isinstance(mount, Mapping) and mount.get("id"):
            yield "data", mount["source"], mount["id"]
    pin = pinned.get("pins", {}).get("checkpoints")
    if pin:
        yield "checkpoints", pinned["checkpoints"], pin


def _namesake_in_place_of(
    pin: int, name: str, nearest_first: DataSourceQuerySet | CredentialQuerySet
) -> DataSource | Credential | None:
    namesakes: list[DataSource | Credential] = list(nearest_first.called(name).select_related("scope"))
    if any(row.pk == pin for row in namesakes):
        return None
    return next(iter(namesakes), None)
