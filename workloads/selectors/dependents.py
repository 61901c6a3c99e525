"""Finds the workloads, templates and data sources that depend on a thing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from quotas.models import Pool
from quotas.services.deleting import DeletedName
from tenants.models import Scope
from tenants.services.dependents import Dependency, Dependent, RightToRunWork
from workloads.models import Checkpoint, Credential, DataSource, Environment, Preset, Run, Template, Workload
from workloads.selectors.needs import DependentRequest, dependencies_of, is_found_by_name
from workloads.specs.states import FINAL, State
from workloads.storage.homes import heirs_of
from workloads.storage.pins import pinned_fields

WAIT_OR_CANCEL = "Let the work end, or cancel it."
_NAMING_FIELDS = (
    "has_mounts",
    "has_credentials",
    "checkpoints",
    "checkpoint_source",
    "is_checkpoint_source_pinned",
    "image",
    "launcher",
)


@dataclass(frozen=True)
class StoredFiles:
    """The checkpoints, outputs and artifacts that runs keep in a data source."""

    source: DataSource
    includes: Callable[[str], bool] = lambda folder: True  # takes a run's folder


def find_dependencies(thing: object) -> Iterator[Dependency]:
    if is_found_by_name(thing):
        yield from dependencies_of(_workload_requests(thing), thing)
        yield from dependencies_of(_template_requests(thing), thing)
    if isinstance(thing, Credential):
        yield from _sources_with_login(thing.data_sources.all())
    if isinstance(thing, Scope):
        yield from _sources_with_login(DataSource.objects.filter(scope__path__startswith=thing.path))
    if isinstance(thing, DeletedName):
        yield from _templates_naming(thing.row)
    if isinstance(thing, Workload):
        yield from dependencies_on_workloads(Workload.objects.filter(pk=thing.pk))
    for workload in _direct_users(thing):
        yield Dependency(_as_dependent(workload))


def dependencies_on_workloads(workloads: QuerySet[Workload]) -> Iterator[Dependency]:
    """Of the work and the templates that resume from any of these."""
    for resumer in _unfinished().filter(resume_from__in=workloads):
        yield Dependency(_as_dependent(resumer))
    keys = set(workloads.values_list("key", flat=True))
    for template in _templates():
        if template.workload.get("resume_from") in keys:
            yield Dependency(_template_as_dependent(template))


def _templates_naming(row: Scope | Pool) -> Iterator[Dependency]:
    for template in _templates():
        value = template.workload.get(row.noun) or []  # a workload file has the fields `pool` and `project`
        if row.name.lower() in map(str.lower, value if isinstance(value, list) else [value]):
            yield Dependency(_template_as_dependent(template))


def _templates() -> QuerySet[Template]:
    return Template.objects.filter(scope__archived=False).select_related("scope").order_by("name")


def _template_as_dependent(template: Template) -> Dependent:
    return Dependent("template", str(template.pk), template.name, template.scope, "Change or delete the template.")


def _as_dependent(workload: Workload) -> Dependent:
    label = f"{workload.name} ({workload.key}, {State(workload.state).label.lower()})"
    return Dependent("workload", workload.key, label, workload.project, WAIT_OR_CANCEL)


def _unfinished() -> QuerySet[Workload]:
    return Workload.objects.unfinished().select_related("project").order_by("pk")


def _workload_requests(thing: object) -> Iterator[DependentRequest]:
    """A workload has a copy of its environment and its preset. A trial's experiment answers for it."""
    if isinstance(thing, Environment | Preset | Template):
        return
    rows = _unfinished().filter(as_trial=None)
    if isinstance(thing, Scope):
        rows = rows.filter(project__path__startswith=thing.path)
    elif isinstance(thing, DataSource):
        rows = rows.exclude(has_mounts=False, checkpoints="")
    elif isinstance(thing, Credential) and thing.kind != Credential.Kind.REGISTRY:
        rows = rows.filter(has_credentials=True)
    rows = rows.only("key", "name", "state", "ending", "requester", "project__path", *_NAMING_FIELDS)
    for workload in rows.prefetch_related("data_mounts", "bindings").iterator(chunk_size=2000):
        document = pinned_fields(workload) | {"image": workload.image}
        document["credentials"] = workload.credential_references
        document["launcher"] = workload.launcher and {"image": workload.launcher["image"]}  # the rest is a copy
        yield DependentRequest(
            _as_dependent(workload),
            document=document,
            places=(workload.project,),
            requester_id=workload.requester_id,
            is_ending=workload.is_ending_for_good,
        )


def _template_requests(thing: object) -> Iterator[DependentRequest]:
    templates = _templates()
    if isinstance(thing, Template):
        templates = templates.filter(pk=thing.pk)
    elif isinstance(thing, Scope):
        templates = templates.filter(scope__path__startswith=thing.path)
    projects = list(Scope.objects.projects().filter(archived=False))
    for template in templates:
        inside = [project for project in projects if project.path.startswith(template.scope.path)]
        named = [
            project for project in inside if project.name.lower() == (template.workload.get("project") or "").lower()
        ]
        places = tuple(named or inside or [template.scope])
        yield DependentRequest(_template_as_dependent(template), template.workload, places)


def _sources_with_login(sources: QuerySet[DataSource]) -> Iterator[Dependency]:
    for source in sources.select_related("scope", "credential").order_by("name"):
        if credential := source.credential:
            remedy = "Give the data source another credential."
            is_usable = credential.scope_id in source.scope.lineage
            yield Dependency(
                Dependent("data source", source.key, source.name, source.scope, remedy),
                gets=frozenset({credential.pk} if is_usable else ()),
                need=f"credential {credential.name}",
            )


def _direct_users(thing: object) -> list[Workload]:
    """Unfinished work that holds on to the thing itself, and not to its name."""
    if isinstance(thing, RightToRunWork):
        return list(_unfinished().filter(project__path__startswith=thing.scope.path, as_trial=None))
    if isinstance(thing, Workload):
        return heirs_of(thing)
    if isinstance(thing, Checkpoint):
        owner = thing.run.workload_id
        starts_from_it = Q(pk=owner) | Q(resume_from=owner) | Q(runs__inherited=thing)
        return list(_unfinished().filter(starts_from_it).distinct())
    if isinstance(thing, StoredFiles):
        return _users_of_stored_files(thing)
    return []


def _users_of_stored_files(files: StoredFiles) -> list[Workload]:
    runs = Run.objects.filter(source=files.source)
    pairs = [
        pair
        for user in ("workload", "workload__resumers", "checkpoints__heirs__workload")
        for pair in runs.filter(**{f"{user}__state__in": set(State) - FINAL}).values_list("pk", user)
    ]
    used = runs.select_related("workload__project").in_bulk({run for run, _ in pairs})
    return list(_unfinished().filter(pk__in={user for run, user in pairs if files.includes(used[run].folder)}))


LET_IT_END = WAIT_OR_CANCEL  # MOVED
