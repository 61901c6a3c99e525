"""Quota against use, derived from the attempts that have not ended."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.db import locks
from quotas.models import Node, Pool, Quota, Summary
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.quantities import format_count
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.selectors.pool_figures import figures_of

NOTHING_STOPS = "That stops nothing by itself."
LARGE_SITE_THRESHOLD = 500  # quotas and nodes together
SUMMARY_INTERVAL_SECONDS = 3  # seconds
_SUMMARY_LASTS = timedelta(seconds=10)


@dataclass(slots=True)
class BranchUsage:
    scope: Scope
    guaranteed: int  # as it was set
    on_loan: int  # what loans between siblings add to that, or take from it
    in_effect: int  # with those and temporary quota, and less while the pool is too small for all its guarantees
    limit: int | None
    share: int
    used: int
    lent: int  # of its guarantee, what others use meanwhile
    unpreemptible: int
    unmanaged: int
    borrowed_of_late: float
    queued: int
    measured: int  # the GPUs whose activity is known
    busy: float  # how many of those are at work, on average
    room: int | None  # what its limit leaves for new work, beside what is kept for work that waits
    temporary: int = 0  # what temporary quota adds to the guarantee

    @property
    def borrowed(self) -> int:
        return max(0, self.used - self.in_effect)

    @property
    def over(self) -> int:
        """What it holds that could not have started under today's quota."""
        return max(0, self.unpreemptible - self.in_effect, 0 if self.limit is None else self.used - self.limit)


@dataclass(frozen=True)
class PoolUsage:
    pool: Pool
    at: datetime
    branches: list[BranchUsage]  # in the order of the tree
    unit: str
    nodes: int
    nodes_out: int  # that take no work
    capacity: int
    used: int
    free: int
    queued: int
    measured: int
    busy: float
    fits: int  # the largest single worker that there is room for now
    is_short: bool  # of what its departments are guaranteed
    warning: str  # for administrators


def usage_for(principal: Principal, pools: Iterable[Pool] | None = None) -> list[PoolUsage]:
    """Of all the pools that the principal sees, unless some are given. On a large site it is a few seconds old."""
    if pools is None:
        pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
    scopes, now = visible_scopes(principal), timezone.now()
    noted = Summary.objects.filter(at__gt=now - _SUMMARY_LASTS).in_bulk()
    return [
        _usage(pool, each.at, each.figures, scopes)
        if (each := noted.get(pool.pk))
        else usage_of(AggregatePoolSnapshot(pool), scopes)
        for pool in pools
    ]


def visible_scopes(principal: Principal) -> list[Scope]:
    return Scope.objects.visible_to(principal).without_rules().in_tree_order()


def usage_of(live: PoolSnapshot, scopes: list[Scope]) -> PoolUsage:
    return _usage(live.pool, live.at, figures_of(live), scopes)


def refresh_pool_summaries() -> None:
    """On a large site, so that every open dashboard does not work the same figures out again."""
    if Quota.objects.count() + Node.objects.count() < LARGE_SITE_THRESHOLD:
        return
    for pool in Pool.objects.in_use().select_related("cluster"):
        with transaction.atomic():
            locks.lock(locks.SITE, shared=True)  # a change of quota throws them away, and must not be missed
            summary = Summary(pool=pool, at=timezone.now(), figures=figures_of(AggregatePoolSnapshot(pool)))
            Summary.objects.bulk_create(
                [summary], update_conflicts=True, unique_fields=["pool"], update_fields=["at", "figures"]
            )


def describe_excess(usage: PoolUsage, branch: BranchUsage) -> str:
    units = f"{usage.pool.name} {usage.unit}"
    if branch.limit is not None and branch.used - branch.limit == branch.over:
        over = f"uses {format_count(branch.used, units)}, {branch.over} over its limit of {branch.limit}"
        return f"{branch.scope.name} {over}. {NOTHING_STOPS} Nothing new starts until it fits the limit."
    fixed = f"has {format_count(branch.unpreemptible, units)} in work that cannot be preempted"
    return f"{branch.scope.name} {fixed}, {branch.over} over its guarantee of {branch.in_effect}. {NOTHING_STOPS}"


def _usage(pool: Pool, at: datetime, figures: dict[str, Any], scopes: list[Scope]) -> PoolUsage:
    rows = {key: rest for key, *rest in figures["branches"]}
    branches = [BranchUsage(scope, *rows[scope.pk]) for scope in scopes if scope.pk in rows]
    return PoolUsage(pool, at, branches, **{name: value for name, value in figures.items() if name != "branches"})


note_summaries = refresh_pool_summaries  # MOVED

SUMMARISED_EVERY = SUMMARY_INTERVAL_SECONDS  # MOVED

LARGE_FROM = LARGE_SITE_THRESHOLD  # MOVED

excess_of = describe_excess  # MOVED

scopes_of = visible_scopes  # MOVED
