"""Finds the data sources and credentials that work was given and has lost, where a namesake would take their place."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenants.models import Scope
from turnwell.errors import FieldErrors
from turnwell.references import bare_name
from workloads.models import Credential, DataSource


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


def lost_pins(stored: Mapping[str, Any], project: Scope) -> list[LostPin]:
    """`stored` is from `stored_names`. A name that finds nothing any more is left for the submission to refuse."""
    pins = stored.get("pins", {})
    lost = []
    for field, name, pin in _pinned_sources(stored):
        if namesake := _substitute(DataSource.objects.usable_in(project), name, pin):
            lost.append(LostPin(field, "data source", namesake))
    for reference, pin in pins.get("credentials", {}).items():
        shared = Credential.objects.filter(owner=None, scope__in=project.lineage).nameable().nearest_first()
        if namesake := _substitute(shared, bare_name(reference), pin):
            lost.append(LostPin("credentials", "credential", namesake))
    return lost


def require_pins_hold(stored: Mapping[str, Any], project: Scope, replaced: Collection[str] = ()) -> None:
    """`replaced` are the fields that the new request gives afresh."""
    problems = FieldErrors()
    for lost in lost_pins(stored, project):
        if lost.field not in replaced:
            problems.add(
                lost.field, f"{lost.detail} To use it, rerun with {lost.namesake.full_name} in `{lost.field}`."
            )
    problems.raise_if_any()


def _pinned_sources(stored: Mapping[str, Any]) -> Iterator[tuple[str, str, int]]:
    for mount in stored.get("data", []):
        if isinstance(mount, Mapping) and mount.get("id"):
            yield "data", mount["source"], mount["id"]
    if pin := stored.get("pins", {}).get("checkpoints"):
        yield "checkpoints", stored["checkpoints"], pin


def _substitute(nearest_first: Any, name: str, pin: int) -> Any:
    namesakes = list(nearest_first.called(name).select_related("scope"))
    if any(row.pk == pin for row in namesakes):
        return None
    return next(iter(namesakes), None)
