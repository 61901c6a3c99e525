"""Turns a pool's rows into the scheduler's state, with nothing of Turnwell's running yet."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from datetime import datetime
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from core.db.statements import prepared
from quotas.models import Loan, Node, Pool, Quota, TemporaryQuota, Window
from quotas.models.nodes import node_condition
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.selectors.unmanaged_pods import gpu_pods
from turnwell.schema import MAX_COUNT

_MANY_NODES = 32
_OUTLINE_LASTS = 1  # second, which is about how far the watcher may be behind the cluster anyway
_outlines: dict[int, tuple[object, float, PoolState]] = {}  # by pool: for which settings, until when, and its nodes


class _Terms(NamedTuple):
    """A quota with its scope. A large pool has thousands, and whole rows would take most of a page's time."""

    scope_id: int
    scope__parent: int
    scope__path: str
    scope__name: str
    scope__namespace: str
    guaranteed: int
    limit: int | None
    weight: float
    rank: int
    is_temporary: bool


def pool_outline(pool: Pool, lineage: Collection[int]) -> PoolState:
    """Enough to tell what could ever run in one branch, and only for reading. Its quotas are those of this moment."""
    asked = pool.created_at, pool.selector, pool.gpu_resource, pool.node_count, _rules(pool)
    known, until, state = _outlines.get(pool.pk, (None, 0, None))
    if not state or known != asked or time.monotonic() > until:
        nodes = [NodeState(name, size := pool.resources(offered), size) for name, offered, *_ in _nodes_of(pool.pk)]
        state = PoolState(pool.name, nodes, {}, _rules(pool))
        if len(nodes) >= _MANY_NODES:
            _outlines[pool.pk] = asked, time.monotonic() + _OUTLINE_LASTS, state
    state = copy(state)
    state.branches = _branches(pool, _in_force(pool, _terms_along(pool.pk, lineage)))
    return state


def empty_pool_state(
    pool: Pool,
    quotas: QuerySet[Quota] | None = None,
    blocked: Collection[str] = (),
    occupied: Mapping[str, Resources] | None = None,
) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` nodes are left alone, and `occupied` ones have less room."""
    rows = _terms_in(pool.pk) if quotas is None else quotas.order_by().values_list(*_Terms._fields)
    terms = _in_force(pool, rows)
    bound = {each.scope__namespace: each.scope_id for each in terms if each.scope__namespace}
    closed = {*blocked, *(name for names in _closed_nodes(pool.cluster_id, timezone.now()) for name in names)}
    nodes, unmanaged = [], []
    for name, amounts, foreign, pods, ready, cordoned, taints in _nodes_of(pool.pk):
        offered = capacity = pool.resources(amounts)
        if foreign or occupied:
            offered = capacity - pool.resources(foreign) - (occupied or {}).get(name, NOTHING)
        for pod, taken in gpu_pods(pool, pods, bound):  # charged to a project, and so part of what is shared out
            offered += taken
            unmanaged.append((bound[pod["namespace"]], name, taken))
        is_usable = node_condition(pool, ready, cordoned, taints) == "ready" and name not in closed
        nodes.append(NodeState(name, capacity, offered, is_usable))
    state = PoolState(pool.name, nodes, _branches(pool, terms), _rules(pool))
    for each in unmanaged:
        state.add_unmanaged_pod(*each)
    return state


def _rules(pool: Pool) -> SchedulingRules:
    return SchedulingRules(
        node=pool.declared_node,
        max_nodes=None if settings.LOCAL_BACKEND else pool.max_nodes,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
        min_runtime=pool.min_runtime,
        hold_after=pool.hold_after,
        half_life=pool.borrowing_half_life,
    )


def _in_force(pool: Pool, rows: Iterable[Any]) -> list[_Terms]:
    """The standing quotas, with the temporary quota that the clock says they have."""
    added = defaultdict[int, list[tuple[int, int]]](list)
    for scope_id, gpus, limit_gpus in _temporary_in(pool.pk, timezone.now()):
        added[scope_id].append((gpus, limit_gpus))
    in_force = []
    for terms in map(_Terms._make, rows):
        if terms.scope_id in added:
            gpus, limit_gpus = map(sum, zip(*added[terms.scope_id], strict=True))
            guaranteed = terms.guaranteed + gpus
            limit = None if terms.limit is None else max(terms.limit + limit_gpus, guaranteed)
            in_force.append(terms._replace(guaranteed=guaranteed, limit=limit))
        elif not terms.is_temporary:
            in_force.append(terms)
    return in_force


def _branches(pool: Pool, quotas: Collection[_Terms]) -> dict[int, QuotaTreeNode]:
    families: dict[int, list[_Terms]] = defaultdict(list)
    for quota in sorted(quotas, key=lambda quota: quota.scope__path):  # parents first
        families[quota.scope__parent].append(quota)
    left, received = {quota.scope_id: quota.guaranteed for quota in quotas}, Counter[int]()
    for loan in _loans_in(pool.pk, timezone.now()) if quotas else ():
        # A lender may have lost its temporary quota early.
        gpus = min(loan.gpus, left.setdefault(loan.lender_id, MAX_COUNT))
        left[loan.lender_id] -= gpus
        received[loan.borrower_id] += gpus
    branches: dict[int, QuotaTreeNode] = {}
    for parent_id, family in families.items():
        parent, parts = branches.get(parent_id), [left[each.scope_id] + received[each.scope_id] for each in family]
        if parent and sum(parts) > parent.promised:  # their department has lent some of it
            parts = apportion(parent.promised, parts)
        for quota, part in zip(family, parts, strict=True):
            limit = None if quota.limit is None else quota.limit + received[quota.scope_id]
            branches[quota.scope_id] = QuotaTreeNode(quota.scope__name, parent, part, limit, quota.weight, quota.rank)
    return branches


@prepared
def _terms_in(pool: int) -> Any:
    return Quota.objects.filter(pool=pool, scope__archived=False).order_by().values_list(*_Terms._fields)


@prepared
def _terms_along(pool: int, lineage: Collection[int]) -> Any:
    return Quota.objects.filter(pool=pool, scope__in=lineage).order_by().values_list(*_Terms._fields)


@prepared
def _loans_in(pool: int, now: datetime) -> QuerySet[Loan]:
    return Loan.objects.active(now).filter(pool=pool).order_by("pk")


@prepared
def _temporary_in(pool: int, now: datetime) -> Any:
    return TemporaryQuota.objects.active(now).filter(pool=pool).values_list("scope", "gpus", "limit_gpus")


@prepared
def _closed_nodes(cluster: int, now: datetime) -> Any:
    return Window.objects.active(now).filter(pool__cluster=cluster).values_list("nodes", flat=True)


@prepared
def _nodes_of(pool: int) -> Any:
    fields = "name", "offered", "foreign", "foreign_pods", "ready", "cordoned", "taints"
    return Node.objects.filter(pool=pool).values_list(*fields)


empty_pool = empty_pool_state  # MOVED

outline_of = pool_outline  # MOVED
