"""Which home folder a workspace takes over from the one that it runs again."""

from django.db.models import QuerySet

from workloads.models import DataSource, Workload
from workloads.models.workloads import WorkloadKind
from workloads.specs.states import FINAL, State

_STOPPED = FINAL | {State.PAUSED}


def successors_without_a_home() -> QuerySet[Workload]:
    rows = Workload.objects.unfinished().filter(kind=WorkloadKind.WORKSPACE, retry_of__isnull=False, home=None)
    return rows.select_related("project").order_by("pk")


def predecessors_home(workspace: Workload) -> DataSource | None:
    """The home of the workspace that this one repeats, looking further back past any that never started.

    A home never passes to another person or another project.
    """
    homes = DataSource.objects.filter(scope=workspace.project_id, home_of__requester=workspace.requester_id)
    homes = homes.exclude(state__in=[DataSource.State.FAILED, DataSource.State.REMOVING]).select_related("home_of")
    earlier = workspace.retry_of
    while earlier:
        home = homes.filter(home_of=earlier).first()
        if home:
            return home
        if has_started(earlier):
            return None
        earlier = earlier.retry_of
    return None


def home_to_inherit(workspace: Workload) -> DataSource | None:
    """The home that a workspace without one would get if it started now."""
    home = predecessors_home(workspace)
    return home if home and is_free_for(home, workspace) else None


def is_free_for(home: DataSource, workspace: Workload) -> bool:
    """A home serves one workspace at a time, so its owner must have stopped, and no other heir may have mounted it."""
    return bool(home.home_of and home.home_of.state in _STOPPED and home.home_heir_id in (None, workspace.pk))


def heirs_of(workspace: Workload) -> list[Workload]:
    """The unfinished workspaces that are to take over this one's home."""
    if not workspace.is_workspace:
        return []
    candidates = successors_without_a_home().filter(project=workspace.project_id, requester=workspace.requester_id)
    homes = {candidate: home_to_inherit(candidate) for candidate in candidates}
    return [candidate for candidate, home in homes.items() if home and home.home_of_id == workspace.pk]


def has_started(workload: Workload) -> bool:
    return workload.attempts.exclude(started_at=None).exists()
