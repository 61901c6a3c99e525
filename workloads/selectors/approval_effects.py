"""What approving a request would do to its project's quota and budgets."""

from collections.abc import Sequence

from django.db.models import prefetch_related_objects

from quotas.models import Pool
from quotas.models.periods import format_utc
from quotas.selectors.pool_state import empty_pool_state
from tenants.auth.principal import Principal
from tenants.models import Scope
from turnwell.quantities import format_count
from workloads.accounting.budgets import budgets_of
from workloads.models import Attempt, Workload, WorkloadGroup
from workloads.selectors.usage import usage_for


def describe_approval_effects(principal: Principal, workloads: Sequence[Workload]) -> list[list[str]]:
    """Sentences, for each workload."""
    if not workloads:
        return []
    prefetch_related_objects(workloads, "group")
    named = Pool.objects.visible_to(principal).filter(pk__in={each.pool_id for each in workloads})
    pools = {usage.pool.pk: usage for usage in usage_for(principal, named)}
    shapes = {pool.pk: empty_pool_state(pool).shapes for pool in named}
    above = Scope.objects.filter(pk__in={key for each in workloads for key in each.project.lineage})
    budgets = {budget.scope.pk: budget for budget in budgets_of(above.exclude(budget_gpu_hours=None))}
    branches = {(key, each.scope.pk): each for key, usage in pools.items() for each in usage.branches}
    live = Attempt.objects.filter(workload__in=workloads, ended_at=None).select_related("workload")
    deadlines = {attempt.workload_id: attempt.deadline for attempt in live}
    effects: list[list[str]] = []
    for workload in workloads:
        effects.append(sentences := [])
        if "time_limit" in (workload.pending_change or {}) and (deadline := deadlines.get(workload.pk)):
            sentences.append(
                f"Unless this is approved, it reaches its time limit at {format_utc(deadline)}, and fails."
            )
        if not (usage := pools.get(workload.pool_id)):
            continue
        charge, lineage = shapes[workload.pool_id].size(workload.wanted).charge, workload.project.lineage
        whole = (
            workload.group if workload.group and not workload.pending_change else WorkloadGroup(size=1, parallelism=1)
        )
        if whole.size > 1:
            size = f"{format_count(whole.size, 'trial')} of this size, up to {whole.parallelism} at a time"
            sentences.append(f"This decides all of its experiment: {size}.")
        for key in reversed(lineage) if not workload.pending_change else ():
            branch = branches.get((workload.pool_id, key))
            if branch and key in (workload.project_id, workload.approval_scope_id):
                after = branch.used + charge * whole.parallelism
                uses = (
                    f"{branch.scope.name} uses {branch.used} of its {branch.in_effect} guaranteed in {usage.pool.name}"
                )
                if branch.limit is not None and after > branch.limit:
                    sentences.append(f"{uses}. This would pass its limit of {branch.limit}, and so wait.")
                else:
                    borrowing = f", and borrow {after - branch.in_effect}" if after > branch.in_effect else ""
                    sentences.append(f"{uses}. With this it would use {format_count(after, usage.unit)}{borrowing}.")
        limit = (workload.pending_change or {}).get("time_limit", workload.time_limit)
        takes = (
            f"This could take {round(charge * whole.size * limit / 3600):,}." if limit else "This has no time limit."
        )
        sentences += [f"{budgets[key].sentence} {takes}" for key in lineage if key in budgets and charge]
    return effects


effects_of = describe_approval_effects  # MOVED
