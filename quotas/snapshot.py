"""Turns a pool's rows into the scheduler's state, with nothing of Turnwell's running yet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from django.conf import settings
from django.db.models import QuerySet

from quotas.models import Loan, Pool, Quota, Window
from quotas.models.nodes import condition_of
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState, Rules
from quotas.scheduler.tree import Branch
from quotas.unmanaged import gpu_pods
from turnwell.schema import MAX_COUNT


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


def empty_pool(
    pool: Pool,
    quotas: QuerySet[Quota] | None = None,
    blocked: Collection[str] = (),
    occupied: Mapping[str, Resources] | None = None,
) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` nodes are left alone, and `occupied` ones have less room."""
    quotas = pool.quotas.filter(scope__archived=False) if quotas is None else quotas
    terms = [_Terms(*row) for row in quotas.order_by().values_list(*_Terms._fields)]
    bound = {each.scope__namespace: each.scope_id for each in terms if each.scope__namespace}
    windows = Window.objects.active().filter(pool__cluster=pool.cluster_id).values_list("nodes", flat=True)
    closed = {*blocked, *(name for names in windows for name in names)}
    nodes, unmanaged = [], []
    rows = pool.nodes.values_list("name", "offered", "foreign", "foreign_pods", "ready", "cordoned", "taints")
    for name, amounts, foreign, pods, ready, cordoned, taints in rows:
        offered = capacity = pool.resources(amounts)
        if foreign or occupied:
            offered = capacity - pool.resources(foreign) - (occupied or {}).get(name, NOTHING)
        for pod, taken in gpu_pods(pool, pods, bound):  # charged to a project, and so part of what is shared out
            offered += taken
            unmanaged.append((bound[pod["namespace"]], name, taken))
        is_usable = condition_of(pool, ready, cordoned, taints) == "ready" and name not in closed
        nodes.append(NodeState(name, capacity, offered, is_usable))
    rules = Rules(
        node=pool.declared_node,
        max_nodes=None if settings.LOCAL_BACKEND else pool.max_nodes,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
        min_runtime=pool.min_runtime,
        hold_after=pool.hold_after,
        half_life=pool.borrowing_half_life,
    )
    state = PoolState(pool.name, nodes, _branches(terms, pool.loans.active().order_by("pk") if terms else ()), rules)
    for each in unmanaged:
        state.run_unmanaged(*each)
    return state


def _branches(quotas: Collection[_Terms], loans: Iterable[Loan]) -> dict[int, Branch]:
    families: dict[int, list[_Terms]] = defaultdict(list)
    for quota in sorted(quotas, key=lambda quota: quota.scope__path):  # parents first
        families[quota.scope__parent].append(quota)
    left, received = {quota.scope_id: quota.guaranteed for quota in quotas}, Counter[int]()
    for loan in loans:  # a lender may have lost what a request for more quota had given it
        gpus = min(loan.gpus, left.setdefault(loan.lender_id, MAX_COUNT))
        left[loan.lender_id] -= gpus
        received[loan.borrower_id] += gpus
    branches: dict[int, Branch] = {}
    for parent_id, family in families.items():
        parent, parts = branches.get(parent_id), [left[each.scope_id] + received[each.scope_id] for each in family]
        if parent and sum(parts) > parent.promised:  # their department has lent some of it
            parts = apportion(parent.promised, parts)
        for quota, part in zip(family, parts, strict=True):
            limit = None if quota.limit is None else quota.limit + received[quota.scope_id]
            branches[quota.scope_id] = Branch(quota.scope__name, parent, part, limit, quota.weight, quota.rank)
    return branches
