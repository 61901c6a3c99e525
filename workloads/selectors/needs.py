"""What a request finds by name, and what it gets by that name now.

A request is a workload that has not ended, an experiment that makes further trials, or a template.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import Any

from tenants.models import Scope
from tenants.services.dependents import Dependency, Dependent
from turnwell.references import bare_name
from workloads.backends.plans import MPI
from workloads.models import Credential, DataSource, Environment, Preset, Template
from workloads.models.catalog import Use
from workloads.selectors.registries import canonical_server, registry_of
from workloads.specs.workloads import MountSpec

Named = Credential | DataSource | Environment | Preset
Gets = frozenset[Hashable]


class Kind(StrEnum):
    CREDENTIAL = "credential"
    LOGIN = "a login for"
    DATA_SOURCE = "data source"
    ENVIRONMENT = "environment"
    PRESET = "preset"


_MODELS: dict[Kind, Any] = {
    Kind.CREDENTIAL: Credential,
    Kind.DATA_SOURCE: DataSource,
    Kind.ENVIRONMENT: Environment,
    Kind.PRESET: Preset,
}


@dataclass(frozen=True)
class Need:
    kind: Kind
    name: str  # as it was written, in lower case
    pin: int | None = None  # the row that submitted work was given, which no namesake can stand in for
    may_write: bool = False  # a data source that it mounts without read_only
    must_write: bool = False  # a data source that keeps its checkpoints
    use: str = ""  # of an environment

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name if self.kind is Kind.LOGIN else bare_name(self.name)}"


@dataclass(frozen=True)
class DependentRequest:
    dependent: Dependent
    document: Mapping[str, Any]  # fields of a workload file
    places: tuple[Scope, ...]  # where it can run
    requester_id: int | None = None  # None for a template, which anybody may use
    is_ending: bool = False  # it will not start again, but is still using its data sources


def is_found_by_name(thing: object) -> bool:
    return isinstance(thing, Named | Scope | Template)


def dependencies_of(requests: Iterable[DependentRequest], thing: object) -> Iterator[Dependency]:
    """On a thing that they name. For a scope or a template, which takes the requests along, on all that they name."""
    catalog = _Catalog(thing if isinstance(thing, Named) else None)
    for request in requests:
        for need in _needs_of(request):
            if not catalog.bears_on(need):
                continue
            for place in request.places:
                gets = catalog.gets(need, place, request.requester_id)
                if gets is not None:
                    yield Dependency(request.dependent, gets, need.label, place.pk)


def _needs_of(request: DependentRequest) -> list[Need]:
    needs = _data_needs(request.document)
    if not request.is_ending:
        needs += _program_needs(request.document, is_template=request.requester_id is None)
    return needs


def _data_needs(document: Mapping[str, Any]) -> list[Need]:
    needs = {}
    for written in document.get("data") or []:
        mount = MountSpec.model_validate(written) if isinstance(written, str) else MountSpec.model_construct(**written)
        name = mount.source.lower()
        pin = None if isinstance(written, str) else written.get("id")
        needs[name, pin] = Need(Kind.DATA_SOURCE, name, pin, may_write=not mount.read_only)
    if store := (document.get("checkpoints") or "").lower():
        pin = document.get("pins", {}).get("checkpoints")
        needs[store, pin] = Need(Kind.DATA_SOURCE, store, pin, must_write=True)
    return list(needs.values())


def _program_needs(document: Mapping[str, Any], *, is_template: bool) -> list[Need]:
    pins = document.get("pins", {}).get("credentials", {})
    needs = [Need(Kind.CREDENTIAL, name.lower(), pins.get(name)) for name in document.get("credentials") or []]
    for program, use in (document, _use_of(document)), (document.get("launcher") or {}, ""):
        resources = program.get("resources") or {}
        if preset := resources if isinstance(resources, str) else resources.get("preset"):
            needs.append(Need(Kind.PRESET, preset.lower()))
        if environment := program.get("environment"):
            needs.append(Need(Kind.ENVIRONMENT, environment.lower(), use=use))
        # Whoever uses a template may bring a login of their own.
        if program.get("image") and not is_template:
            needs.append(Need(Kind.LOGIN, registry_of(program["image"])))
    return needs


def _use_of(document: Mapping[str, Any]) -> str:
    if document.get("kind") == "workspace":
        return Use.WORKSPACE
    is_distributed = document.get("workers", 1) > 1 or document.get("framework") == MPI
    return Use.DISTRIBUTED if is_distributed else Use.STANDARD


class _Catalog:
    """Looks names up as a launch would, and reads each only once. With a `subject`, only that row counts."""

    def __init__(self, subject: Named | None) -> None:
        self.subject = subject
        self._rows = cache(self._read)

    def bears_on(self, need: Need) -> bool:
        subject = self.subject
        if subject is None:
            return True
        if need.kind is Kind.LOGIN:
            return isinstance(subject, Credential) and subject.kind == Credential.Kind.REGISTRY
        if not isinstance(subject, _MODELS[need.kind]):
            return False
        # Whatever its owner, since a move changes that.
        return subject.pk == need.pin if need.pin else subject.name.lower() == bare_name(need.name)

    def gets(self, need: Need, place: Scope, requester_id: int | None) -> Gets | None:
        """None where the request can do without the subject."""
        usable = [
            row
            for row in self._rows(need.kind, need.name)
            if row.scope_id in place.lineage
            and getattr(row, "owner_id", None) in (None, requester_id)
            and need.pin in (None, row.pk)
        ]
        if need.kind is Kind.LOGIN:  # any login for the server will do
            if self.subject and any(row != self.subject for row in usable):
                return None
            return frozenset({need.name} if usable else ())
        if not usable or self.subject not in (None, usable[0]):
            return frozenset()
        return _what_it_gives(usable[0], need, is_template=requester_id is None)

    def _read(self, kind: Kind, name: str) -> list[Named]:
        if kind is Kind.LOGIN:
            logins = Credential.objects.filter(kind=Credential.Kind.REGISTRY)
            return [login for login in logins if canonical_server(login.server) == name]
        rows = _MODELS[kind].objects.called(name)
        return list(rows.in_order_of_use() if kind is Kind.CREDENTIAL else rows.nearest_first())


def _what_it_gives(row: Named, need: Need, *, is_template: bool) -> Gets:
    """Submitted work relies on more than a template does, since it was written for the row as that was."""
    gives: set[Hashable] = {row.pk}
    if isinstance(row, Environment) and need.use in row.use:
        gives.add(need.use)
    if isinstance(row, Credential) and not is_template:
        gives.update(row.variables)
    if isinstance(row, DataSource):
        is_mounted_to_write = need.may_write and row.is_claim and not is_template
        if (need.must_write or is_mounted_to_write) and not row.read_only:
            gives.add("writing")
        if not is_template:
            gives.add(row.location)
    return frozenset(gives)


Request = DependentRequest  # MOVED
