"""Describes, for an approver, what approving a request would do to its project's quota and budgets."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from math import ceil

from django.db.models import prefetch_related_objects

from quotas.models import Pool
from quotas.models.periods import format_utc
from quotas.scheduler.sizing import NodeShapes
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.quantities import WHOLE_GPU, format_count, rounded_gpus
from workloads.accounting.budgets import Budget, budgets_of
from workloads.accounting.personal_budgets import budgets_of_person, for_each_person
from workloads.models import Attempt, Workload
from workloads.selectors.approval_costs import decided_group, shapes_by_pool
from workloads.selectors.usage import BranchUsage, PoolUsage, usage_for
from workloads.specs.states import State


def describe_approval_effects(
    principal: Principal, workloads: Sequence[Workload], pool_usages: Sequence[PoolUsage] | None = None
) -> list[list[str]]:
    """Returns a list of sentences for each workload, in the order given. Give `pool_usages` if you have read them."""
    if not workloads:
        return []
    prefetch_related_objects(workloads, "group", "pool")
    shapes = shapes_by_pool(workloads)
    if pool_usages is None:
        pool_usages = usage_for(principal, Pool.objects.visible_to(principal).filter(pk__in=shapes))
    usages = {usage.pool.pk: usage for usage in pool_usages}
    scopes = Scope.objects.filter(pk__in={scope_id for workload in workloads for scope_id in workload.project.lineage})
    budgeted = list(scopes.with_budget().order_by("path"))
    budgets = budgets_of(budgeted)
    live_attempts = Attempt.objects.filter(workload__in=workloads, ended_at=None).select_related("workload")
    deadlines = {attempt.workload_id: attempt.deadline for attempt in live_attempts}

    effects = []
    for workload in workloads:
        sentences = list(_change_effects(workload, deadlines.get(workload.pk)))
        if workload.pool_id in usages:
            pool_shapes = shapes[workload.pool_id]
            used = pool_shapes.usage_of(pool_shapes.size(workload.wanted))
            if not workload.pending_change:
                sentences += _quota_effects(workload, used, pool_shapes, usages[workload.pool_id])
            if used:
                above = [scope for scope in for_each_person(budgeted) if scope.pk in workload.project.lineage]
                personal = budgets_of_person(above, workload.requester.responsible_id) if above else []
                sentences += _budget_effects(workload, used, [*budgets, *personal])
        effects.append(sentences)
    return effects


def _change_effects(workload: Workload, deadline: datetime | None) -> Iterator[str]:
    """For a workload that has left the queue. A queued one gets a forecast instead."""
    change = workload.pending_change
    if not change or workload.state == State.QUEUED:
        return
    yield "It stays paused." if workload.state == State.PAUSED else "It goes on without a restart, and stops nothing."
    if deadline and "time_limit" in change:
        yield f"Unless this is approved, it reaches its time limit at {format_utc(deadline)}, and fails."


def _quota_effects(workload: Workload, used: float, shapes: NodeShapes, usage: PoolUsage) -> Iterator[str]:
    group = decided_group(workload)
    if group.size > 1:
        whole, part = ("the array", "task") if workload.is_array else ("its experiment", "trial")
        parts = f"{format_count(group.size, part)} of this size, up to {group.parallelism:,} at a time"
        yield f"This decides all of {whole}: {parts}."
    added = used * group.parallelism
    if 0 < used < 1 and not shapes.slices:  # Quota counts the GPUs that parts touch, at worst none that it has already.
        added = ceil(group.parallelism / (WHOLE_GPU // round(used * WHOLE_GPU)))
        yield "A part of a GPU takes no more quota where it fits on a GPU that its project already shares."
    branches = {branch.scope.pk: branch for branch in usage.branches}
    for scope_id in reversed(workload.project.lineage):
        if scope_id in branches and scope_id in (workload.project_id, workload.approval_scope_id):
            yield _describe_added_use(usage, branches[scope_id], added)


def _describe_added_use(usage: PoolUsage, branch: BranchUsage, added: float) -> str:
    after = rounded_gpus(branch.used + added)
    today = f"{branch.scope.name} uses {branch.used} of its {branch.in_effect} guaranteed in {usage.pool.name}"
    if branch.limit is not None and after > branch.limit:
        return f"{today}. This would pass its limit of {branch.limit}, and so wait."
    borrowing = f", and borrow {rounded_gpus(after - branch.in_effect)}" if after > branch.in_effect else ""
    return f"{today}. With this it would use {format_count(after, usage.unit)}{borrowing}."


def _budget_effects(workload: Workload, used: float, budgets: Sequence[Budget]) -> list[str]:
    limit_seconds = (workload.pending_change or {}).get("time_limit", workload.time_limit)
    if limit_seconds:
        gpu_hours = round(used * decided_group(workload).size * limit_seconds / 3600)
        cost = f"This could take {gpu_hours:,}."
    else:
        cost = "This has no time limit."
    return [f"{budget.status_message} {cost}" for budget in budgets if budget.scope.pk in workload.project.lineage]
