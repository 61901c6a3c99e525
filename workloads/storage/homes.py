"""Which home folder a workspace takes over from the one that it runs again."""

from django.db.models import QuerySet

from workloads.models import DataSource, Workload
from workloads.models.workloads import WorkloadKind
from workloads.specs.states import FINAL, State

_AT_REST = FINAL | {State.PAUSED}


def successors_without_a_home() -> QuerySet[Workload]:
    rows = Workload.objects.unfinished().filter(kind=WorkloadKind.WORKSPACE, retry_of__isnull=False, home=None)
    return rows.select_related("project").order_by("pk")


def predecessors_home(workspace: Workload) -> DataSource | None:
    """Passes over requests in between that never ran. A home stays with its person and in its project."""
    homes = DataSource.objects.filter(scope=workspace.project_id, home_of__requester=workspace.requester_id)
    homes = homes.exclude(state__in=[DataSource.State.FAILED, DataSource.State.REMOVING]).select_related("home_of")
    earlier = workspace.retry_of
    while earlier:
        if home := homes.filter(home_of=earlier).first():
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
    """One home cannot serve two workspaces at a time."""
    return bool(home.home_of and home.home_of.state in _AT_REST and home.home_heir_id in (None, workspace.pk))


def heirs_of(workspace: Workload) -> list[Workload]:
    """The unfinished workspaces that are to take over this one's home."""
    if not workspace.is_workspace:
        return []
    candidates = successors_without_a_home().filter(project=workspace.project_id, requester=workspace.requester_id)
    return [heir for heir in candidates if (home := home_to_inherit(heir)) and home.home_of_id == workspace.pk]


def has_started(workload: Workload) -> bool:
    return workload.attempts.exclude(started_at=None).exists()
