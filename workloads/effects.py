"""What approving a request would do to its project's quota and budgets."""

from collections.abc import Sequence

from quotas.models.periods import in_utc
from quotas.snapshot import empty_pool
from tenants.principal import Principal
from turnwell.quantities import counted
from workloads.budgets import budgets_for
from workloads.models import Attempt, Workload
from workloads.usage import usage_for


def effects_of(principal: Principal, workloads: Sequence[Workload]) -> list[list[str]]:
    """Sentences, for each workload."""
    if not workloads:
        return []
    pools, budgets = {usage.pool.pk: usage for usage in usage_for(principal)}, budgets_for(principal)
    shapes = {
        key: empty_pool(pools[key].pool, quotas=[]).shapes
        for key in pools.keys() & {each.pool_id for each in workloads}
    }
    live = Attempt.objects.filter(workload__in=workloads, ended_at=None).select_related("workload")
    deadlines = {attempt.workload_id: attempt.deadline for attempt in live}
    effects: list[list[str]] = []
    for workload in workloads:
        effects.append(sentences := [])
        if "time_limit" in (workload.pending_change or {}) and (deadline := deadlines.get(workload.pk)):
            sentences.append(f"Unless this is approved, it reaches its time limit at {in_utc(deadline)}, and fails.")
        if not (usage := pools.get(workload.pool_id)):
            continue
        charge, lineage = shapes[workload.pool_id].size(workload.wanted).charge, workload.project.lineage
        whole = (workload.trial if not workload.pending_change else None) or {"at_once": 1, "trials": 1}
        if whole["trials"] > 1:
            size = f"{counted(whole['trials'], 'trial')} of this size, up to {whole['at_once']} at a time"
            sentences.append(f"This decides all of its experiment: {size}.")
        for branch in reversed(usage.branches) if not workload.pending_change else ():
            if branch.scope.pk in lineage and branch.scope.pk in (workload.project_id, workload.approval_scope_id):
                after = branch.used + charge * whole["at_once"]
                uses = (
                    f"{branch.scope.name} uses {branch.used} of its {branch.in_effect} guaranteed in {usage.pool.name}"
                )
                if branch.limit is not None and after > branch.limit:
                    sentences.append(f"{uses}. This would pass its limit of {branch.limit}, and so wait.")
                else:
                    borrowing = f", and borrow {after - branch.in_effect}" if after > branch.in_effect else ""
                    sentences.append(f"{uses}. With this it would use {counted(after, usage.unit)}{borrowing}.")
        limit = (workload.pending_change or {}).get("time_limit", workload.time_limit)
        takes = (
            f"This could take {round(charge * whole['trials'] * limit / 3600):,}."
            if limit
            else "This has no time limit."
        )
        sentences += [f"{budget.sentence} {takes}" for budget in budgets if budget.scope.pk in lineage and charge]
    return effects
