"""Refuses new work and new volumes at a storage limit. Work that has been submitted is never checked again."""

from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_file_size
from workloads.models import DataSource, Workload
from workloads.selectors.storage_limits import StorageLimit, limits_of, locked_limits_over, require_not_full
from workloads.services.workload_builder import WorkloadBuilder
from workloads.storage.homes import home_to_inherit


class StorageCheck:
    """Checks what one builder has built. A project under a limit costs one query, and any other none."""

    def __init__(self, builder: WorkloadBuilder) -> None:
        self._builder = builder
        self._limits_by_project_id: dict[int, list[StorageLimit]] = {}

    def require_room(self, workload: Workload) -> None:
        """A workspace that repeats another must have its `retry_of`, since it may take over that one's home."""
        principal = self._builder.principal
        limits = self._limits_over(workload.project)
        require_not_full(principal, limits, "new work")
        if not limits or not workload.is_workspace or workload.tensorboard_ids:
            return
        home_size = workload.pool.home_size
        if home_size > limits[0].left and not home_to_inherit(workload):
            lead = f"There is no room for a new home folder, which takes {format_file_size(home_size)}."
            raise Conflict(limits[0].refusal(principal, lead))

    def _limits_over(self, project: Scope) -> list[StorageLimit]:
        if project.pk not in self._limits_by_project_id:
            self._limits_by_project_id[project.pk] = limits_of(self._builder.for_project(project.name).policy.scopes)
        return self._limits_by_project_id[project.pk]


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
