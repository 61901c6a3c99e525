"""Turns a pool's nodes and quotas into the scheduler's `PoolState`, without any of Turnwell's own work.

Temporary quota, loans and maintenance windows are applied here, as they hold at this moment.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from core.db.sql import fetch_rows, placeholders
from quotas.models import Node, Pool, Quota, Window
from quotas.models.nodes import installed_amounts, node_condition
from quotas.scheduler.extras import FABRIC_CLAIM, Extras, amount_of
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.selectors.node_domains import domains_by_node
from quotas.selectors.pool_slices import NodeSupply, ResourceCounter
from quotas.selectors.unmanaged_pods import gpu_pods
from quotas.specs.fabric import FabricSpec
from turnwell.schema import MAX_COUNT

_ONE_FABRIC_CLAIM = Resources(extras=((FABRIC_CLAIM, 1),))
_MIN_NODES_TO_CACHE = 32
_OUTLINE_CACHE_SECONDS = 1  # about how far the watcher may be behind the cluster anyway


class _QuotaRow(NamedTuple):
    """A quota with its scope. A large pool has thousands, and model instances would take most of a page's time."""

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


class _Adjustment(NamedTuple):
    """GPUs that a scope has for a time: a loan, or temporary quota."""

    scope_id: int
    lender_id: int  # 0 for temporary quota
    gpus: int
    limit_gpus: int


class _CachedOutline(NamedTuple):
    pool_settings: object  # the cached nodes are valid only while these stay the same
    expires_at: float  # by time.monotonic
    state: PoolState


_outlines: dict[int, _CachedOutline] = {}  # by pool id

# Every submission and every cycle runs these.
_QUOTAS_SQL = """
    SELECT scope_id, parent_id, path, name, namespace, guaranteed, "limit", weight, rank, is_temporary
    FROM quotas_quota JOIN tenants_scope scope ON scope.id = scope_id
    WHERE pool_id = %s
"""
# The temporary quota in force, and the same loans as `Loan.objects.active()` selects.
_ADJUSTMENTS_SQL = """
    SELECT id, scope_id, 0, gpus, limit_gpus FROM quotas_temporaryquota
    WHERE pool_id = %s AND ends_at > %s
    UNION ALL
    SELECT id, borrower_id, lender_id, gpus, 0 FROM quotas_loan
    WHERE pool_id = %s AND NOT is_cancelled AND starts_at <= %s AND (ends_at IS NULL OR ends_at > %s)
    ORDER BY 1
"""
_NODE_OFFERS = Node.objects.values_list(*NodeSupply._fields)
_NODE_ROWS = Node.objects.values_list(*NodeSupply._fields, "foreign", "foreign_pods", "ready", "cordoned", "taints")


def pool_outline(pool: Pool, lineage: Collection[int]) -> PoolState:
    """The nodes' sizes and one project's quotas: enough to tell what could ever run there, and only for reading."""
    state = copy(_state_with_node_sizes(pool))
    standing = fetch_rows(f"{_QUOTAS_SQL} AND scope_id IN ({placeholders(lineage)})", pool.pk, *lineage)
    temporary_quotas, loans = _read_adjustments(pool)
    state.branches = _build_tree(_with_temporary_quota(standing, temporary_quotas), loans, state.shapes.scale)
    return state


def empty_pool_state(
    pool: Pool,
    quotas: QuerySet[Quota] | None = None,
    blocked: Collection[str] = (),
    occupied: Mapping[str, Resources] | None = None,
) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` nodes take no work, and `occupied` ones have less room."""
    standing: Iterable[Iterable[object]]
    if quotas is None:
        standing = fetch_rows(f"{_QUOTAS_SQL} AND NOT archived AND NOT has_ended", pool.pk)
    else:
        standing = quotas.order_by().values_list(*_QuotaRow._fields)
    temporary_quotas, loans = _read_adjustments(pool)
    in_force = _with_temporary_quota(standing, temporary_quotas)
    project_by_namespace = {quota.scope__namespace: quota.scope_id for quota in in_force if quota.scope__namespace}
    closed_nodes = set(blocked)
    for names in Window.objects.active().filter(pool__cluster=pool.cluster_id).values_list("nodes", flat=True):
        closed_nodes.update(names)

    rows = list(_NODE_ROWS.filter(pool=pool.pk))
    counter = ResourceCounter.for_nodes(pool, [NodeSupply._make(row[: len(NodeSupply._fields)]) for row in rows])
    rules = _with_slices(_scheduling_rules(pool), counter)
    domains = _domains_in(pool)
    nodes = []
    unmanaged_pods = []
    for name, amounts, faults, _, gpu_memory, foreign, foreign_pods, ready, cordoned, taints in rows:
        capacity = _with_fabric_claim(counter.supply_of(name, installed_amounts(amounts, faults)), rules.fabric)
        unhealthy = counter.supply_of(name, faults) if faults else NOTHING
        offered = capacity
        if faults or foreign or occupied:
            by_other_pools = counter.from_devices(name, (occupied or {}).get(name, NOTHING))
            offered = capacity - unhealthy - counter.on_node(name, foreign) - by_other_pools
        for pod in gpu_pods(partial(counter.on_node, name), foreign_pods, project_by_namespace):
            offered += pod.resources  # the pod is charged to a project, so its room is part of what is shared out
            unmanaged_pods.append((name, pod))
        is_usable = node_condition(pool, ready, cordoned, taints) == "ready" and name not in closed_nodes
        nodes.append(
            NodeState(
                name, capacity, offered, is_usable, unhealthy, gpu_memory=gpu_memory or 0, domains=domains.get(name, ())
            )
        )
    scale = counter.layout.scale if counter.layout else 1
    state = PoolState(pool.name, nodes, _build_tree(in_force, loans, scale), rules)
    for name, pod in unmanaged_pods:
        state.add_unmanaged_pod(project_by_namespace[pod.namespace], name, pod.resources)
    return state


def _state_with_node_sizes(pool: Pool) -> PoolState:
    """A large pool's is cached for a moment, so that a burst of requests does not read all its nodes for each."""
    rules = _scheduling_rules(pool)
    pool_settings = pool.created_at, pool.selector, pool.counted_resource, pool.node_count, pool.nodes_per_domain, rules
    cached = _outlines.get(pool.pk)
    if cached and cached.pool_settings == pool_settings and time.monotonic() <= cached.expires_at:
        return cached.state
    supplies = [NodeSupply._make(row) for row in _NODE_OFFERS.filter(pool=pool.pk)]
    counter = ResourceCounter.for_nodes(pool, supplies)
    domains = _domains_in(pool)
    nodes = []
    for name, amounts, faults, _, gpu_memory in supplies:
        capacity = _with_fabric_claim(counter.supply_of(name, installed_amounts(amounts, faults)), rules.fabric)
        nodes.append(NodeState(name, capacity, capacity, gpu_memory=gpu_memory or 0, domains=domains.get(name, ())))
    state = PoolState(pool.name, nodes, {}, _with_slices(rules, counter))
    if len(nodes) >= _MIN_NODES_TO_CACHE:
        _outlines[pool.pk] = _CachedOutline(pool_settings, time.monotonic() + _OUTLINE_CACHE_SECONDS, state)
    return state


def _domains_in(pool: Pool) -> dict[str, tuple[str, ...]]:
    return domains_by_node(pool.nodes.all(), pool.topology) if pool.topology else {}


def _scheduling_rules(pool: Pool) -> SchedulingRules:
    # Local processes use no fabric.
    fabric = FabricSpec.parse(pool.fabric).extras if pool.fabric and not settings.LOCAL_BACKEND else ()
    node = pool.declared_node
    return SchedulingRules(
        node=node and _with_fabric_claim(node, fabric),
        max_nodes=None if settings.LOCAL_BACKEND else pool.max_nodes,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
        min_runtime=pool.min_runtime,
        hold_after=pool.hold_after,
        half_life=pool.borrowing_half_life,
        fabric=fabric,
        topology=tuple(pool.topology),
        gpu_sharing=pool.gpu_sharing,
        gpu_memory=pool.default_gpu_memory or 0,
    )


def _with_slices(rules: SchedulingRules, counter: ResourceCounter) -> SchedulingRules:
    return replace(rules, node=counter.declared(rules.node), slices=counter.layout)


def _with_fabric_claim(capacity: Resources, fabric: Extras) -> Resources:
    """No node reports what a claim can take of it, so each is given enough for one worker."""
    return capacity + _ONE_FABRIC_CLAIM if fabric and amount_of(fabric, FABRIC_CLAIM) else capacity


def _read_adjustments(pool: Pool) -> tuple[list[_Adjustment], list[_Adjustment]]:
    """The pool's temporary quotas, and its loans from the oldest on."""
    now = timezone.now()
    adjustments = [_Adjustment(*row) for _, *row in fetch_rows(_ADJUSTMENTS_SQL, pool.pk, now, pool.pk, now, now)]
    temporary_quotas = [adjustment for adjustment in adjustments if not adjustment.lender_id]
    return temporary_quotas, [adjustment for adjustment in adjustments if adjustment.lender_id]


def _with_temporary_quota(rows: Iterable[Iterable[object]], temporary_quotas: Iterable[_Adjustment]) -> list[_QuotaRow]:
    """Adds temporary quota to the standing quotas, and leaves out the rows that existed only for one that has ended."""
    extra_gpus = Counter[int]()
    extra_limit = Counter[int]()
    for scope_id, _, gpus, limit_gpus in temporary_quotas:
        extra_gpus[scope_id] += gpus
        extra_limit[scope_id] += limit_gpus
    in_force = []
    for quota in map(_QuotaRow._make, rows):
        if quota.scope_id in extra_gpus:
            guaranteed = quota.guaranteed + extra_gpus[quota.scope_id]
            limit = None if quota.limit is None else max(quota.limit + extra_limit[quota.scope_id], guaranteed)
            in_force.append(quota._replace(guaranteed=guaranteed, limit=limit))
        elif not quota.is_temporary:
            in_force.append(quota)
    return in_force


def _build_tree(quotas: Collection[_QuotaRow], loans: Iterable[_Adjustment], scale: int) -> dict[int, QuotaTreeNode]:
    """The scheduler's branches by scope id, with the loans that hold now moved between their guarantees.

    Each GPU of quota is `scale` of the scheduler's units.
    """
    not_lent = {quota.scope_id: quota.guaranteed for quota in quotas}
    received = Counter[int]()
    for borrower_id, lender_id, gpus, _ in loans:
        # A lender may have lost its temporary quota early, and then lends only what it still has. One that is not
        # among `quotas` is taken to have enough.
        lent = min(gpus, not_lent.setdefault(lender_id, MAX_COUNT))
        not_lent[lender_id] -= lent
        received[borrower_id] += lent

    children_by_parent: dict[int, list[_QuotaRow]] = defaultdict(list)
    for quota in sorted(quotas, key=lambda quota: quota.scope__path):  # parents first
        children_by_parent[quota.scope__parent].append(quota)
    branches: dict[int, QuotaTreeNode] = {}
    for parent_id, children in children_by_parent.items():
        parent = branches.get(parent_id)
        guarantees = [not_lent[child.scope_id] + received[child.scope_id] for child in children]
        if parent and sum(guarantees) * scale > parent.promised:  # their department has lent some of its own
            guarantees = apportion(parent.promised // scale, guarantees)
        for child, promised in zip(children, guarantees, strict=True):
            limit = None if child.limit is None else (child.limit + received[child.scope_id]) * scale
            branches[child.scope_id] = QuotaTreeNode(
                child.scope__name, parent, promised=promised * scale, limit=limit, weight=child.weight, rank=child.rank
            )
    return branches
