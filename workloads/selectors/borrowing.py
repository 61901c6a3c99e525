"""Which running workloads borrow: use more than their project is guaranteed."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils import timezone

from quotas.models import Pool, Summary
from quotas.selectors.pool_state import empty_pool_state
from tenants.models import Scope
from turnwell.quantities import rounded_gpus
from workloads.models import Attempt, Workload
from workloads.models.attempts import QUOTA_TAKEN, USED_GPUS, shared_gpu_of
from workloads.selectors.usage import BranchUsage
from workloads.specs.states import State

_MAX_SUMMARY_AGE = timedelta(minutes=1)  # Guarantees change seldom, and a change of quota deletes the summaries.


class BorrowedPart(NamedTuple):
    """A preemptible workload's part in what its project borrows."""

    amount: float  # 0 if newer work accounts for all that the project borrows
    unit: str
    guaranteed: float  # the project's guarantee in effect


class _Guarantee(NamedTuple):
    in_effect: float = 0
    unmanaged: float = 0  # what other people's pods in the project's namespace take of it


def borrowed_parts(workloads: Iterable[Workload]) -> dict[int, BorrowedPart]:
    """By id, for those that run in a project which is over its guarantee.

    Quota belongs to a project, and not to a workload. The excess is put down to the project's newest preemptible work,
    which has least to lose and so tends to be preempted first.
    """
    running = [row for row in workloads if row.preemptible and row.state in (State.STARTING, State.RUNNING)]
    if not running:
        return {}
    pools = {workload.pool for workload in running}
    projects = {workload.project_id: workload.project for workload in running}
    live = Attempt.objects.filter(pool__in=pools, project__in=list(projects), ended_at=None, outcome="", charge__gt=0)
    columns = "pool_id", "project_id", "workload_id", "workload__preemptible", "charges_gpus", "nodes", "gpu_index"
    rows = live.annotate(quota=QUOTA_TAKEN, used=USED_GPUS).order_by("-pk")
    # For each pool and project, the attempts that are charged together: a single one, or the sharers of a GPU.
    holders_by_quota = defaultdict[tuple[int, int], dict[Hashable, list[Any]]](dict)
    for attempt in rows.values_list(*columns, "quota", "used", named=True):
        key = attempt.workload_id if attempt.gpu_index is None else shared_gpu_of(attempt.nodes, attempt.gpu_index)
        holders_by_quota[attempt.pool_id, attempt.project_id].setdefault(key, []).append(attempt)

    guarantees = dict(_read_guarantees(pools, projects))
    parts = {}
    for quota_key, holders in holders_by_quota.items():
        guaranteed, unmanaged = guarantees.get(quota_key, _Guarantee())
        charges = [max(attempt.quota for attempt in attempts) for attempts in holders.values()]
        excess = rounded_gpus(unmanaged + sum(charges) - guaranteed)
        if excess <= 0:
            continue
        for attempts, charge in zip(holders.values(), charges, strict=True):
            preemptible = [attempt for attempt in attempts if attempt.workload__preemptible]
            borrowed = min(charge, excess) if len(preemptible) == len(attempts) else 0
            excess = rounded_gpus(excess - borrowed)
            for attempt in preemptible:
                amount = rounded_gpus(min(attempt.used, borrowed))
                parts[attempt.workload_id] = BorrowedPart(amount, "GPU" if attempt.charges_gpus else "CPU", guaranteed)
    return parts


def _read_guarantees(
    pools: Collection[Pool], projects: dict[int, Scope]
) -> Iterator[tuple[tuple[int, int], _Guarantee]]:
    """By the ids of the pool and the project. A large site has summaries, which save reading every quota and node."""
    summaries = Summary.objects.filter(pool__in=pools, at__gt=timezone.now() - _MAX_SUMMARY_AGE).in_bulk()
    for pool in pools:
        if pool.pk in summaries:
            for scope_id, *values in summaries[pool.pk].figures["branches"]:
                if scope_id in projects:
                    usage = BranchUsage(projects[scope_id], *values)
                    yield (pool.pk, scope_id), _Guarantee(usage.in_effect, usage.unmanaged)
        else:
            state = empty_pool_state(pool)
            state.update_guarantees()
            for scope_id in projects.keys() & state.branches.keys():
                branch = state.branches[scope_id]
                shown = state.shapes.shown
                yield (pool.pk, scope_id), _Guarantee(shown(branch.guaranteed), shown(branch.unmanaged))
