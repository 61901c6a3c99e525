"""Refuses new work and new volumes at a storage limit. A workload that has been submitted is never checked again."""

from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_file_size
from workloads.models import DataSource, Workload
from workloads.models.workloads import NO_HOME, WorkloadKind
from workloads.selectors.storage_limits import StorageLimit, limits_of, locked_limits_over, require_not_full
from workloads.services.workload_builder import WorkloadBuilder
from workloads.storage.homes import home_to_inherit


class StorageCheck:
    """Checks what one builder has built. A project under a limit costs one query, and any other none."""

    def __init__(self, builder: WorkloadBuilder) -> None:
        self._builder = builder
        self._limits_by_project_id: dict[int, list[StorageLimit]] = {}
        self._promised_by_scope_id: dict[int, int] = {}  # bytes, for the homes of workspaces that have yet to start

    def require_room(self, workload: Workload) -> None:
        """A workspace that repeats another must have its `retry_of`, since it may take over that one's home."""
        principal = self._builder.principal
        limits = self._limits_over(workload.project)
        require_not_full(principal, limits, "new work")
        home_size = _new_home_size(workload) if limits else 0
        if not home_size:
            return
        for limit in limits:
            if limit.scope.pk not in self._promised_by_scope_id:
                self._promised_by_scope_id[limit.scope.pk] = _promised_to_homes(limit.scope)
            promised = self._promised_by_scope_id[limit.scope.pk]
            if promised + home_size > limit.left:
                lead = f"There is no room for a new home folder, which takes {format_file_size(home_size)}."
                if promised:
                    lead += f" Workspaces that have yet to start will take {format_file_size(promised)}."
                raise Conflict(limit.refusal(principal, lead))
        for limit in limits:
            self._promised_by_scope_id[limit.scope.pk] += home_size

    def _limits_over(self, project: Scope) -> list[StorageLimit]:
        if project.pk not in self._limits_by_project_id:
            self._limits_by_project_id[project.pk] = limits_of(self._builder.for_project(project.name).policy.scopes)
        return self._limits_by_project_id[project.pk]


def _new_home_size(workload: Workload) -> int:
    needs_one = workload.is_workspace and not workload.tensorboard_ids and not home_to_inherit(workload)
    return workload.pool.home_size if needs_one else 0


def _promised_to_homes(scope: Scope) -> int:
    homeless = Workload.objects.unfinished().filter(kind=WorkloadKind.WORKSPACE, home=None)
    waiting = homeless.filter(project__path__startswith=scope.path).exclude(events__kind=NO_HOME)
    return sum(map(_new_home_size, waiting.select_related("pool")))


def may_keep_claim(principal: Principal, volume: DataSource) -> bool:
    """The claim of a deleted volume counts nowhere, so keeping it is for those who could raise every limit over it."""
    if not principal.can(Permission.MANAGE_CATALOG, volume.scope):
        return False
    limited = [scope for scope in Policy.for_scope(volume.scope).scopes if scope.storage_limit]
    return not volume.is_erasable or all(principal.can(Permission.ORGANISE, scope.parent or scope) for scope in limited)


def require_room_for_volume(principal: Principal, volume: DataSource, scope: Scope, size: int) -> None:
    """Call before the volume is made, grown or moved. `scope` and `size` are what it is to have."""
    old_size = (volume.size or 0) if volume.pk else 0
    if volume.pk and volume.scope_id == scope.pk and size <= old_size:
        return
    counted_in = volume.scope.lineage if volume.pk else []
    for limit in locked_limits_over(scope):
        added = size - old_size if limit.scope.pk in counted_in else size
        if added > limit.left:
            lead = f"That takes {format_file_size(added)} more, and {format_file_size(limit.left)} is left."
            raise Invalid.at("size", limit.refusal(principal, lead))
