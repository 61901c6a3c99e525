"""The largest things that a part of the organisation stores, each with the page on which it is deleted."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import OuterRef, QuerySet, Subquery
from django.urls import reverse

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.models import DataSource, GroupSize, RunSize, Workload
from workloads.models.storage import StoredBytes
from workloads.models.storage_totals import RUN_KINDS, counted_volumes


@dataclass(frozen=True)
class StoredThing:
    kind: str  # volume, home, workload, experiment, array, or model for what a deleted workload has left
    name: str
    id: str  # by which the API and the command line know it
    scope: Scope
    person: str | None
    size: int
    by_kind: dict[str, int]
    url: str

    @property
    def label(self) -> str:
        if self.kind == "home":
            return f"the home folder of workspace {self.id}"
        return f"{self.kind} {self.id}"


def largest_things(principal: Principal, within: Scope, count: int) -> list[StoredThing]:
    """Only what the principal may see, the largest first."""
    scopes = Scope.objects.allowing(principal, Permission.VIEW).filter(path__startswith=within.path)
    volumes = counted_volumes().filter(scope__in=scopes).order_by("-size", "pk")
    volume_ids = list(volumes.values_list("pk", flat=True)[:count])
    volumes = volumes.filter(pk__in=volume_ids).select_related("scope", "owner", "home_of__requester")
    is_everything = within.kind == Scope.Kind.SITE and principal.can_everywhere(Permission.VIEW)
    projects = None if is_everything else scopes.projects()
    run_ids = _largest_ids(RunSize.objects.filter(group_key=""), projects, count)
    runs = RunSize.objects.filter(pk__in=run_ids).select_related("project", "run__workload__requester").order_by("pk")
    groups = _group_things(_largest_ids(GroupSize.objects.all(), projects, count))
    things = [*(_volume_thing(principal, volume) for volume in volumes), *map(_run_thing, runs), *groups]
    return sorted(things, key=lambda thing: -thing.size)[:count]


def _largest_ids(rows: QuerySet[Any], projects: QuerySet[Scope] | None, count: int) -> list[Any]:
    """Without `projects`, of the whole site. Otherwise it reads a project at a time, that with the largest row first.

    One query over several projects would read the site's rows by size, and all of them if these projects' are small.
    """
    rows = rows.filter(size__gt=0).order_by("-size")
    if projects is None:
        return list(rows.values_list("pk", flat=True)[:count])
    maximums = projects.values_list(Subquery(rows.filter(project=OuterRef("pk")).values("size")[:1]), "pk")
    found: list[tuple[int, Any]] = []
    for maximum, project_id in sorted(((size, pk) for size, pk in maximums if size), reverse=True):
        if len(found) == count and maximum <= found[-1][0]:
            break
        own = rows.filter(project=project_id).values_list("size", "pk")
        found = sorted([*found, *own[:count]], reverse=True)[:count]
    return [row_id for _, row_id in found]


def _group_things(keys: list[str]) -> Iterator[StoredThing]:
    """An array is a workload itself. An experiment is known here by one of its trials, which is named after it."""
    member = RunSize.objects.filter(group_key=OuterRef("pk")).order_by("-size").values("run__key")[:1]
    groups = list(GroupSize.objects.filter(pk__in=keys).select_related("project").annotate(member=Subquery(member)))
    named = Workload.objects.filter(key__in=[*keys, *(group.member for group in groups)]).select_related("requester")
    workloads = {workload.key: workload for workload in named}
    for group in groups:
        workload = workloads.get(group.key) or workloads.get(group.member)
        if not workload:
            continue
        if workload.is_array:
            kind, name, url = "array", workload.name, workload.url
        else:
            kind, name, url = "experiment", workload.name.rsplit(" #", 1)[0], reverse("experiment", args=[group.key])
        yield StoredThing(
            kind, name, group.key, group.project, workload.requester.name, group.size, _by_kind(group), url
        )


def _by_kind(stored: StoredBytes) -> dict[str, int]:
    return {kind: getattr(stored, kind) for kind in RUN_KINDS if getattr(stored, kind)}


def _volume_thing(principal: Principal, volume: DataSource) -> StoredThing:
    size = volume.size or 0
    workspace = volume.home_of
    if workspace:
        person = workspace.requester.name
        by_kind = {"homes": size}
        return StoredThing("home", workspace.name, workspace.key, volume.scope, person, size, by_kind, workspace.url)
    if volume.is_managed_by(principal):
        url = reverse("data-source-delete", args=[volume.exact_name])
    else:
        url = f"{reverse('data-sources')}?q={volume.name}"
    owner = volume.owner.name if volume.owner else None
    return StoredThing("volume", volume.name, volume.full_name, volume.scope, owner, size, {"volumes": size}, url)


def _run_thing(stored: RunSize) -> StoredThing:
    workload = stored.run.workload
    kind = "workload"
    name = workload.name
    key = workload.key
    version = stored.run.versions.select_related("model__project").first() if workload.deleted_at else None
    if version:
        kind = "model"
        name = version.model.name
        key = version.model.full_name
        url = version.model.url
    elif workload.deleted_at:
        name = "A deleted workload that other work starts from"
        url = f"{reverse('workloads')}?project={stored.project.name}&state=unfinished"
    else:
        url = workload.url
    return StoredThing(kind, name, key, stored.project, workload.requester.name, stored.size, _by_kind(stored), url)
