"""Finds the storage limits that a change fills: by lowering one, or by moving a project under one."""

from collections.abc import Iterator

from tenants.auth.principal import Principal
from tenants.selectors.effects import Effect, EffectKind
from workloads.selectors.storage_limits import StorageLimit, StorageState, limits_for


class StorageWatcher:
    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._full_before = {limit.scope.pk for limit in self._full_limits()}

    def effects(self) -> Iterator[Effect]:
        for limit in self._full_limits():
            if limit.scope.pk not in self._full_before:
                subject = "storage", limit.scope.kind, limit.scope.name
                yield Effect(EffectKind.WAIT, limit.status_message, frozenset([subject]))

    def _full_limits(self) -> list[StorageLimit]:
        return [limit for limit in limits_for(self.principal) if limit.state is StorageState.FULL]
