"""What is left to do to make a what-if's change real, who may do it, and what has changed since the replay."""

import hashlib
from functools import cached_property

from django.conf import settings

from portal.models import WhatIf
from portal.simulator.descriptions import changed_quota, describe_node_change, describe_quota_change
from portal.simulator.history import replayed_nodes
from portal.whatif.changes import Changes, NodeChange, QuotaChange, QuotaKey, StandingQuota, standing_quotas
from quotas.models import Pool, QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope

_MAX_DIFFERENCES_NAMED = 10


def describe_missing(branch: Scope, changes: Changes) -> str:
    """Names a pool, department or project that the changes need and that has gone. Empty if all are there."""
    pool_ids = set(Pool.objects.in_use().filter(pk__in=changes.pool_ids).values_list("pk", flat=True))
    for change in changes.all:
        if change.pool_id not in pool_ids:
            return f"Pool {change.pool} has been archived or deleted since this was asked."
    inside = Scope.objects.filter(path__startswith=branch.path, archived=False, has_ended=False)
    scope_ids = set(inside.filter(pk__in=[change.scope_id for change in changes.quotas]).values_list("pk", flat=True))
    for change in changes.quotas:
        if change.scope_id not in scope_ids:
            return f"The {change.kind} {change.name} has been archived, moved or deleted since this was asked."
    return ""


def node_setting(pool: Pool) -> str | None:
    """The field of the pool that sets its number of nodes. None where only the cluster can add one."""
    if pool.max_nodes:
        return "max_nodes"
    return "nodes" if settings.LOCAL_BACKEND else None


def fits_a_quota_request(change: QuotaChange) -> bool:
    """Whether approving a request for more would make all of the change. That raises a limit with the guarantee."""
    before = changed_quota(change.before, {})
    after = change.after
    if not after or (after["weight"], after["rank"]) != (before["weight"], before["rank"]):
        return False
    more = after["guaranteed"] - before["guaranteed"]
    if before["limit"] is None or after["limit"] is None:
        return more > 0 and before["limit"] == after["limit"]
    return more > 0 and 0 <= after["limit"] - before["limit"] <= more


class Remainder:
    """Compares a what-if that has succeeded with the site as it is now, for one principal."""

    def __init__(self, principal: Principal, what_if: WhatIf) -> None:
        self.principal = principal
        self.what_if = what_if
        self.changes = Changes.of(what_if)
        self.missing = describe_missing(what_if.scope, self.changes)
        self.requests = list(what_if.quota_requests.with_related().order_by("pk"))
        self.pools = Pool.objects.in_bulk(self.changes.pool_ids)

    @cached_property
    def unmade(self) -> Changes:
        if self.missing:
            return Changes([], [])
        return Changes(
            nodes=[change for change in self.changes.nodes if self._node_counts[change.pool_id] != change.after],
            quotas=[change for change in self.changes.quotas if not self._is_made(change)],
        )

    @cached_property
    def to_ask_for(self) -> Changes:
        """The unmade changes that are not the principal's to make. Of quotas, those can only be the branch's own."""
        branch = self.what_if.scope
        may_set_own = self.principal.can_above(Permission.ORGANISE, branch)
        return Changes(
            nodes=[] if self.principal.is_administrator else self.unmade.nodes,
            quotas=[change for change in self.unmade.quotas if change.scope_id == branch.pk and not may_set_own],
        )

    @cached_property
    def to_apply(self) -> Changes:
        """The quotas inside a department wait for its own, since they are given out of that."""
        settable_nodes = [change for change in self.unmade.nodes if node_setting(self.pools[change.pool_id])]
        return Changes(
            nodes=settable_nodes if self.principal.is_administrator else [],
            quotas=[] if self.to_ask_for.quotas else self.unmade.quotas,
        )

    @property
    def may_apply(self) -> bool:
        return bool(self.to_apply.all)

    @property
    def may_request(self) -> bool:
        """After a request has been rejected or withdrawn, the change can be asked for again."""
        has_the_right = self.principal.can(Permission.REQUEST_QUOTA, self.what_if.scope)
        if not has_the_right or not self.to_ask_for.all or self.pending_requests:
            return False
        return not self.what_if.requested_at or any(self.more_needed(change) for change in self.to_ask_for.quotas)

    @property
    def pending_requests(self) -> list[QuotaRequest]:
        return [request for request in self.requests if request.state == QuotaRequest.State.PENDING]

    @property
    def advice(self) -> list[str]:
        """What has to be done outside Turnwell."""
        if self.missing:
            return [self.missing]
        if settings.LOCAL_BACKEND:
            return []
        return [self._advice_on_nodes(change) for change in self.unmade.nodes]

    @cached_property
    def changed_since(self) -> list[str]:
        """In words, how the branch's quotas in the changed pools differ from those that the replay began with."""
        differences = self._differences
        more = len(differences) - _MAX_DIFFERENCES_NAMED
        return [*differences[:_MAX_DIFFERENCES_NAMED], f"And {more:,} more"] if more > 0 else differences

    @property
    def digest(self) -> str:
        """A page sends this back, to show which of the changes since the replay its reader has seen."""
        return hashlib.sha256("\n".join(self._differences).encode()).hexdigest()[:16]

    def more_needed(self, change: QuotaChange) -> int:
        """How far the guarantee is now under the one that was replayed."""
        return max(0, change.after["guaranteed"] - self._guarantee_now(change.key)) if change.after else 0

    @cached_property
    def _differences(self) -> list[str]:
        if not self.unmade.all:
            return []
        lines = [
            describe_node_change(change.pool, change.before, self._node_counts[change.pool_id])
            for change in self.unmade.nodes
            if self._node_counts[change.pool_id] != change.before
        ]
        then = {(row[0], row[1]): StandingQuota(*row) for row in self.what_if.quotas_then}
        expected = {change.key for change in self.changes.quotas if self._is_made(change) or self._is_granted(change)}
        for key, quota in sorted((then | self._quotas_now).items()):
            before = then[key].values if key in then else None
            after = self._quotas_now[key].values if key in self._quotas_now else None
            if before != after and key not in expected:
                lines.append(describe_quota_change(quota.kind, quota.name, quota.pool, before, after))
        return lines

    @cached_property
    def _quotas_now(self) -> dict[QuotaKey, StandingQuota]:
        return standing_quotas(self.what_if.scope, self.changes.pool_ids)

    @cached_property
    def _node_counts(self) -> dict[int, int]:
        return {change.pool_id: replayed_nodes(self.pools[change.pool_id]).number for change in self.changes.nodes}

    def _guarantee_now(self, key: QuotaKey) -> int:
        return int(self._quotas_now[key].values["guaranteed"]) if key in self._quotas_now else 0

    def _is_made(self, change: QuotaChange) -> bool:
        if self.what_if.applied_at or (self._is_granted(change) and fits_a_quota_request(change)):
            return True
        quota = self._quotas_now.get(change.key)
        wanted = change.changed_values
        if not quota or wanted is None:
            return not quota and wanted is None
        return all(quota.values[field] == value for field, value in wanted.items())

    def _is_granted(self, change: QuotaChange) -> bool:
        approved = [request for request in self.requests if request.state == QuotaRequest.State.APPROVED]
        was_approved = any((request.scope_id, request.pool_id) == change.key for request in approved)
        return was_approved and not self.more_needed(change)

    def _advice_on_nodes(self, change: NodeChange) -> str:
        pool = self.pools[change.pool_id]
        if pool.max_nodes:
            return f"Pool {pool.name} autoscales. Its autoscaler has to allow {change.after} nodes too."
        return (
            f"Turnwell finds the nodes of {pool.name} in its cluster, and cannot add or remove one. "
            f"It has {self._node_counts[pool.pk]} now, and was replayed with {change.after}."
        )
