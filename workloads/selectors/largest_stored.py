"""The largest things that a part of the organisation stores, each with the page on which it is deleted."""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import OuterRef, Subquery
from django.urls import reverse

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.models import DataSource, RunSize
from workloads.models.workloads import workload_url
from workloads.storage.totals import RUN_KINDS, counted_volumes


@dataclass(frozen=True)
class StoredThing:
    kind: str  # volume, home, workload, or model for what a deleted workload has left to the registry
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
    if within.kind == Scope.Kind.SITE and principal.can_everywhere(Permission.VIEW):
        run_ids = list(RunSize.objects.filter(size__gt=0).order_by("-size").values_list("pk", flat=True)[:count])
    else:
        largest = RunSize.objects.filter(project=OuterRef("pk")).order_by("-size").values("size")[:1]
        run_ids = _largest_run_ids(scopes.projects().values_list(Subquery(largest), "pk"), count)
    runs = RunSize.objects.filter(pk__in=run_ids).select_related("project", "run__workload__requester").order_by("pk")
    things = [*(_volume_thing(principal, volume) for volume in volumes), *map(_run_thing, runs)]
    return sorted(things, key=lambda thing: -thing.size)[:count]


def _largest_run_ids(maximums: Collection[tuple[int | None, int]], count: int) -> list[int]:
    """`maximums` has the size of each project's largest run, with the project's id.

    One query over several projects would read the site's runs by size, and all of them if these projects' are small.
    """
    found: list[tuple[int, int]] = []
    for maximum, project_id in sorted(((size, pk) for size, pk in maximums if size), reverse=True):
        if len(found) == count and maximum <= found[-1][0]:
            break
        own = RunSize.objects.filter(project=project_id, size__gt=0).order_by("-size").values_list("size", "pk")
        found = sorted([*found, *own[:count]], reverse=True)[:count]
    return [run_id for _, run_id in found]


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
    elif workload.is_trial:  # a trial goes with its experiment, and a task with its array
        url = reverse("experiment", args=[workload.experiment_key])
    else:
        url = workload_url(workload.array_key or workload.key)
    by_kind = {part: getattr(stored, part) for part in RUN_KINDS if getattr(stored, part)}
    return StoredThing(kind, name, key, stored.project, workload.requester.name, stored.size, by_kind, url)
