"""Turns a pool's rows into the scheduler's state, with nothing of Turnwell's running yet."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from django.conf import settings

from quotas.models import Loan, Pool, Quota, Window
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shares import apportion
from quotas.scheduler.state import PoolState, Rules
from quotas.scheduler.tree import Branch
from quotas.unmanaged import unmanaged_on
from turnwell.schema import MAX_COUNT


def empty_pool(
    pool: Pool,
    quotas: Iterable[Quota] | None = None,
    blocked: Collection[str] = (),
    occupied: Mapping[str, Resources] | None = None,
) -> PoolState:
    """`quotas` defaults to all of the pool's. `blocked` nodes are left alone, and `occupied` ones have less room."""
    quotas = list(pool.quotas.filter(scope__archived=False).select_related("scope") if quotas is None else quotas)
    rows = list(pool.nodes.defer("labels"))
    closed = {*blocked, *(name for window in Window.objects.bearing_on(pool).active() for name in window.nodes)}
    unmanaged = list(unmanaged_on(rows, (quota.scope for quota in quotas)))
    taken = defaultdict(lambda: NOTHING, occupied or {})
    for pod in unmanaged:  # these are charged to a project, and so are part of what is shared out
        taken[pod.node] -= pod.resources
    nodes = []
    for node in rows:
        capacity = pool.resources(node.offered)
        offered = capacity - pool.resources(node.foreign) - taken[node.name]
        nodes.append(NodeState(node.name, capacity, offered, node.condition == "ready" and node.name not in closed))
    rules = Rules(
        node=pool.declared_node,
        max_nodes=None if settings.LOCAL_BACKEND else pool.max_nodes,
        uncharged_cpu=pool.uncharged_cpu,
        uncharged_memory=pool.uncharged_memory,
        min_runtime=pool.min_runtime,
        hold_after=pool.hold_after,
        half_life=pool.borrowing_half_life,
    )
    state = PoolState(pool.name, nodes, _branches(quotas, pool.loans.active().order_by("pk") if quotas else ()), rules)
    for pod in unmanaged:
        state.run_unmanaged(pod.project.pk, pod.node, pod.resources)
    return state


def _branches(quotas: Collection[Quota], loans: Iterable[Loan]) -> dict[int, Branch]:
    families: dict[int, list[Quota]] = defaultdict(list)
    for quota in sorted(quotas, key=lambda quota: quota.scope.path):  # parents first
        families[quota.scope.parent_id or 0].append(quota)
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
            branches[quota.scope_id] = Branch(quota.scope.name, parent, part, limit, quota.weight, quota.rank)
    return branches
