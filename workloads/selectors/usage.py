"""Each pool's quotas against their use, derived from the attempts that have not ended."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.db import locks
from core.db.shared_reads import shared_read
from quotas.models import Node, Pool, Quota, Summary
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import format_count, rounded_gpus
from workloads.accounting.guaranteed_waits import GuaranteedWaits, guaranteed_waits_in
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.selectors.pool_figures import figures_of
from workloads.selectors.waiters import PoolWaiters, waiters_by_pool

_NOTHING_STOPS = "That stops nothing by itself."
LARGE_SITE_THRESHOLD = 500  # quotas and nodes together
SUMMARY_INTERVAL_SECONDS = 3
_SUMMARY_LIFETIME = timedelta(seconds=10)


@dataclass(slots=True)
class BranchUsage:
    """One department or project in one pool. `pool_figures` stores `guaranteed` to `left_to_give` in this order."""

    scope: Scope
    guaranteed: int  # as configured
    on_loan: int  # what loans between siblings add to the guarantee, or take from it
    in_effect: float  # with loans and temporary quota; reduced while the pool is too small for all its guarantees
    limit: int | None
    share: float
    used: float
    lent: float  # the part of its guarantee that others are using
    unpreemptible: float
    unmanaged: float
    borrowed_of_late: float
    queued: float
    measured: float  # the GPUs whose activity is known
    busy: float  # how many of those are busy, on average
    room: float | None  # what its limit leaves for new work, after holds for waiting work
    temporary: int = 0  # what temporary quota adds to the guarantee
    held: float = 0  # queued, and no part of `queued`: a budget, a person's limit or the like holds it back
    # Of a department's guarantee, what nothing inside it is guaranteed. `usage_for` hides it as None.
    left_to_give: int | None = None
    waits: GuaranteedWaits = field(default_factory=GuaranteedWaits)  # read only if `usage_for` is asked to
    spare: float = 0  # the part of `used` that is left on shared GPUs
    joinable: float = 0  # for a project, the largest part that could start now on one of those

    @property
    def borrowed(self) -> float:
        return rounded_gpus(max(0, self.used - self.in_effect))

    @property
    def over(self) -> float:
        """How much of its running work could not have started under today's quota."""
        over_limit = 0 if self.limit is None else self.used - self.limit
        return rounded_gpus(max(0, self.unpreemptible - self.in_effect, over_limit))


@dataclass(frozen=True)
class PoolUsage:
    pool: Pool
    at: datetime
    branches: list[BranchUsage]  # in the order of the tree
    unit: str
    nodes: int
    nodes_out: int  # the nodes that take no work
    capacity: float
    used: float
    free: float
    queued: float
    measured: float
    busy: float
    fits: float  # the largest single worker that there is room for now
    is_short: bool  # its capacity is below the sum of its departments' guarantees
    warning: str  # for administrators
    held: float = 0
    unhealthy: float = 0  # GPUs, on the nodes that could otherwise take work
    left_to_give: float | None = None  # what no department is guaranteed
    waiters: PoolWaiters = field(default_factory=PoolWaiters)  # see `with_waiters`


def usage_for(
    principal: Principal, pools: Iterable[Pool] | None = None, *, with_waits: bool = False
) -> list[PoolUsage]:
    """By default, of every pool that the principal sees. On a large site the figures are a few seconds old."""
    if pools is None:
        pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
    scopes = shared_read(("scopes", principal.scoped_permissions), partial(visible_scopes, principal))
    summaries = shared_read("summaries", Summary.objects.filter(at__gt=timezone.now() - _SUMMARY_LIFETIME).in_bulk)
    usages = []
    for pool in pools:
        summary = summaries.get(pool.pk) or shared_read(("summary", pool.pk), partial(_summarize, pool))
        usages.append(_usage_from_figures(pool, summary.at, summary.figures, scopes))
    if with_waits:
        pool_ids = tuple(usage.pool.pk for usage in usages)
        waits = shared_read(("guaranteed waits", pool_ids), partial(guaranteed_waits_in, pool_ids))
        for usage in usages:
            for branch in usage.branches:
                branch.waits = waits[usage.pool.pk, branch.scope.pk]
    return [_without_hidden_remainders(principal, usage) for usage in usages]


def with_waiters(
    principal: Principal, usages: Sequence[PoolUsage], *, limit: int, project_ids: Collection[int] | None = None
) -> list[PoolUsage]:
    """Adds up to `limit` of the workloads that have waited longest in each pool. No summary holds these."""
    pool_ids = tuple(usage.pool.pk for usage in usages)
    read = partial(waiters_by_pool, principal, pool_ids, limit=limit, project_ids=project_ids)
    projects = None if project_ids is None else frozenset(project_ids)
    waiters = shared_read(("waiters", principal.scoped_permissions, pool_ids, limit, projects), read)
    return [replace(usage, waiters=waiters[usage.pool.pk]) for usage in usages]


def visible_scopes(principal: Principal) -> list[Scope]:
    return Scope.objects.visible_to(principal).without_rules().in_tree_order()


def usage_of(snapshot: PoolSnapshot, scopes: list[Scope]) -> PoolUsage:
    return _usage_from_figures(snapshot.pool, snapshot.at, figures_of(snapshot), scopes)


def refresh_pool_summaries() -> None:
    """Caches a large site's figures, so that every open dashboard does not compute them again."""
    if Quota.objects.count() + Node.objects.count() < LARGE_SITE_THRESHOLD:
        return
    for pool in Pool.objects.in_use().select_related("cluster"):
        with transaction.atomic():
            # A change of quota deletes the summaries. The lock keeps stale figures from being written after that.
            locks.lock(locks.SITE, shared=True)
            Summary.objects.bulk_create(
                [_summarize(pool)], update_conflicts=True, unique_fields=["pool"], update_fields=["at", "figures"]
            )


def _summarize(pool: Pool) -> Summary:
    return Summary(pool=pool, at=timezone.now(), figures=figures_of(AggregatePoolSnapshot(pool)))


def describe_excess(usage: PoolUsage, branch: BranchUsage) -> str:
    units = f"{usage.pool.name} {usage.unit}"
    if branch.limit is not None and rounded_gpus(branch.used - branch.limit) == branch.over:
        over = f"uses {format_count(branch.used, units)}, {branch.over} over its limit of {branch.limit}"
        return f"{branch.scope.name} {over}. {_NOTHING_STOPS} Nothing new starts until it fits the limit."
    fixed = f"has {format_count(branch.unpreemptible, units)} in work that cannot be preempted"
    return f"{branch.scope.name} {fixed}, {branch.over} over its guarantee of {branch.in_effect}. {_NOTHING_STOPS}"


def _without_hidden_remainders(principal: Principal, usage: PoolUsage) -> PoolUsage:
    """What is left to give is for those who see all that has been given. A project gives nothing."""
    for branch in usage.branches:
        if branch.scope.kind != Scope.Kind.DEPARTMENT or not principal.can(Permission.VIEW, branch.scope):
            branch.left_to_give = None
    return usage if principal.can_everywhere(Permission.VIEW) else replace(usage, left_to_give=None)


def _usage_from_figures(pool: Pool, at: datetime, figures: dict[str, Any], scopes: list[Scope]) -> PoolUsage:
    rows = {scope_id: values for scope_id, *values in figures["branches"]}
    branches = [BranchUsage(scope, *rows[scope.pk]) for scope in scopes if scope.pk in rows]
    if "spare" in figures:
        spare = {scope_id: amounts for scope_id, *amounts in figures["spare"]}
        for branch in branches:
            branch.spare, branch.joinable = spare.get(branch.scope.pk, (0, 0))
    totals = {name: value for name, value in figures.items() if name not in ("branches", "spare")}
    return PoolUsage(pool, at, branches, **totals)
