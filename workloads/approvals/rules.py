"""Which requests need approval, from whom, and why."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from django.utils import timezone

from quotas.models import Pool
from tenants.models import Scope
from turnwell.quantities import format_count
from workloads.models import Workload, WorkloadGroup

EXPIRES_AFTER = 7 * 86400


def ask_approval(workload: Workload, scopes: Iterable[Scope], pools: Sequence[str] = ()) -> bool:
    """Notes on the workload the first of `scopes` whose rule applies. They run downwards, so the highest decides."""
    pools = pools or list(Pool.objects.filter(pk__in=workload.pool_ids).values_list("name", flat=True))
    for scope in scopes:
        if causes := _causes(scope, workload, pools):
            workload.approval_scope, workload.approval_path = scope, workload.project.path
            workload.approval_reason = f"in {scope.label}, {'; and '.join(causes)}"
            workload.approval_expires_at = timezone.now() + timedelta(
                seconds=scope.approval_expires_after or EXPIRES_AFTER
            )
            workload.decided_by, workload.decided_at, workload.decision_comment = None, None, ""
            return True
    return False


def _causes(scope: Scope, workload: Workload, pools: Sequence[str]) -> list[str]:
    """The first trial asks for its whole experiment."""
    causes, gpus, whole = [], workload.counted_gpus, workload.group or WorkloadGroup(size=1, parallelism=1)
    verb = "asks for" if gpus == workload.total_gpus else "takes the CPU or memory of"
    this, peak = ("this experiment", " at its peak") if workload.is_trial else ("this", "")
    if (most := scope.approval_above_gpus) is not None and gpus * whole.parallelism > most:
        causes.append(
            f"work above {format_count(most, 'GPU')} needs it, and {this} {verb} {gpus * whole.parallelism}{peak}"
        )
    if (most := scope.approval_above_gpu_hours) is not None and gpus:
        hours = gpus * whole.size * workload.time_limit / 3600 if workload.time_limit else None
        if hours is None or hours > most:
            asks = "has no time limit" if hours is None else f"could take {hours:,.1f}".removesuffix(".0")
            causes.append(f"work above {format_count(most, 'GPU-hour')} needs it, and {this} {asks}")
    if workload.priority in scope.approval_priorities:
        causes.append(f"{workload.priority} priority needs it")
    if scope.approval_non_preemptible and not workload.preemptible:
        causes.append("work that cannot be preempted needs it")
    if scope.approval_pools and (names := [name for name in pools if name in scope.approval_pools]):
        causes.append(f"pool {names[0]} needs it")
    return causes
