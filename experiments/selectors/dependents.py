"""Finds the experiments and the model versions that depend on a thing."""

from collections.abc import Iterator

from django.db.models import QuerySet

from experiments.models import Experiment, Version
from experiments.services.templates import pinned_template
from tenants.models import Scope
from tenants.services.dependents import Dependency, Dependent, RightToRunWork
from workloads.models import Checkpoint, Template, Workload
from workloads.selectors.dependents import LET_IT_END, StoredFiles, dependencies_on_workloads
from workloads.selectors.needs import Request, dependencies_of, is_found_by_name
from workloads.specs.states import State


def find_dependencies(thing: object) -> Iterator[Dependency]:
    if isinstance(thing, Experiment):
        yield from dependencies_on_workloads(Workload.objects.filter(as_trial__experiment=thing))
    if is_found_by_name(thing) and not isinstance(thing, Template):
        yield from dependencies_of(_requests(thing), thing)
    for experiment in _direct_users(thing):
        yield Dependency(_as_dependent(experiment))
    for version in _versions_made_of(thing):
        label = f"{version.model.full_name}@{version.number}"
        yield Dependency(
            Dependent("model version", str(version.pk), label, version.model.project, "Delete the model version first.")
        )


def _as_dependent(experiment: Experiment) -> Dependent:
    label = f"{experiment.name} ({experiment.key}, {State(experiment.state).label.lower()})"
    return Dependent("experiment", experiment.key, label, experiment.project, LET_IT_END)


def _unfinished(within: Scope | None = None) -> QuerySet[Experiment]:
    rows = Experiment.objects.filter(ended_at=None).select_related("project").defer("search", "settings")
    return rows.filter(project__path__startswith=within.path if within else "").order_by("pk")


def _requests(thing: object) -> Iterator[Request]:
    for experiment in _unfinished(thing if isinstance(thing, Scope) else None):
        yield Request(
            _as_dependent(experiment),
            document=pinned_template(experiment),
            places=(experiment.project,),
            requester_id=experiment.requester_id,
            is_ending=bool(experiment.ending),
        )


def _direct_users(thing: object) -> list[Experiment]:
    """Each new trial starts from its experiment's `start`."""
    if isinstance(thing, RightToRunWork):
        return list(_unfinished(thing.scope))
    if isinstance(thing, Checkpoint):
        return list(_unfinished().filter(start=thing))
    if isinstance(thing, StoredFiles):
        stored = Checkpoint.objects.filter(run__source=thing.source, starts__in=_unfinished())
        hit = [start for start in stored.select_related("run__workload__project") if thing.includes(start.run.folder)]
        return list(_unfinished().filter(start__in=hit).distinct())
    return []


def _versions_made_of(thing: object) -> list[Version]:
    versions = Version.objects.select_related("model__project", "run__workload__project").order_by("pk")
    if isinstance(thing, Checkpoint):
        return list(versions.filter(checkpoint=thing))
    if isinstance(thing, StoredFiles):
        return [version for version in versions.filter(run__source=thing.source) if thing.includes(version.run.folder)]
    return []
