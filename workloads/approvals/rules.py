"""Which requests need approval, from whom, and why."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import NamedTuple

from django.utils import timezone

from quotas.models import Pool
from tenants.models import Scope
from turnwell.quantities import format_count, format_duration, rounded_gpus
from workloads.models import Workload

DEFAULT_EXPIRY_SECONDS = 7 * 86400


class RuleMatch(NamedTuple):
    scope: Scope  # whose rule applies
    reason: str


def matching_rule(workload: Workload, scopes: Iterable[Scope], pool_names: Sequence[str]) -> RuleMatch | None:
    """The first of the scopes whose rule asks for approval of the workload."""
    for scope in scopes:
        reasons = _reasons(scope, workload, pool_names)
        if reasons:
            return RuleMatch(scope, f"in {scope.label}, {'; and '.join(reasons)}")
    return None


def apply_approval_rules(workload: Workload, scopes: Iterable[Scope], pool_names: Sequence[str] = ()) -> bool:
    """Returns whether the workload needs approval, and if so sets its approval fields, without saving them.

    `scopes` run from the site down to the project, so the highest scope whose rule applies is the one that decides.
    """
    pool_names = pool_names or list(Pool.objects.filter(pk__in=workload.pool_ids).values_list("name", flat=True))
    match = matching_rule(workload, scopes, pool_names)
    if not match:
        return False
    expiry = timedelta(seconds=match.scope.approval_expires_after or DEFAULT_EXPIRY_SECONDS)
    workload.approval_scope = match.scope
    workload.approval_path = workload.project.path
    workload.approval_reason = match.reason
    workload.approval_expires_at = timezone.now() + expiry
    workload.decided_by = None
    workload.decided_at = None
    workload.decision_comment = ""
    return True


def _reasons(scope: Scope, workload: Workload, pool_names: Sequence[str]) -> list[str]:
    """A clause for each of the scope's rules that applies. In each, "it" is approval."""
    reasons = [_too_many_gpus(scope, workload), _too_many_gpu_hours(scope, workload), _too_long(scope, workload)]
    if workload.priority in scope.approval_priorities:
        reasons.append(f"{workload.priority} priority needs it")
    if scope.approval_non_preemptible and not workload.preemptible:
        reasons.append("work that cannot be preempted needs it")
    guarded_pools = [name for name in pool_names if name in scope.approval_pools]
    if guarded_pools:
        reasons.append(f"pool {guarded_pools[0]} needs it")
    return [reason for reason in reasons if reason]


def _subject(workload: Workload) -> str:
    return "this experiment" if workload.is_trial else "this array" if workload.is_array else "this"


def _too_many_gpus(scope: Scope, workload: Workload) -> str:
    """An experiment's first trial asks for all the trials that run at a time, and an array likewise for its tasks."""
    limit = scope.approval_above_gpus
    peak_gpus = rounded_gpus(workload.counted_usage * (workload.group.parallelism if workload.group else 1))
    if limit is None or peak_gpus <= limit:
        return ""
    verb = "asks for"
    if workload.counted_usage != workload.total_gpus:
        verb = "takes the CPU or memory of" if workload.counted_gpus > workload.gpus * workload.workers else "counts as"
    demand = f"{_subject(workload)} {verb} {peak_gpus}{' at its peak' if workload.group else ''}"
    return f"work above {format_count(limit, 'GPU')} needs it, and {demand}"


def _too_many_gpu_hours(scope: Scope, workload: Workload) -> str:
    """An experiment's first trial asks for the hours of all its trials, and an array for those of all its tasks."""
    limit = scope.approval_above_gpu_hours
    if limit is None or not workload.counted_gpus:
        return ""
    demand = "has no time limit"
    if workload.time_limit:
        gpu_hours = workload.counted_usage * (workload.group.size if workload.group else 1) * workload.time_limit / 3600
        if round(gpu_hours, 9) <= limit:
            return ""
        demand = f"could take {gpu_hours:,.1f}".removesuffix(".0")
    return f"work above {format_count(limit, 'GPU-hour')} needs it, and {_subject(workload)} {demand}"


def _too_long(scope: Scope, workload: Workload) -> str:
    """A time limit counts from the first start, so an extension is judged by its new total."""
    limit = scope.approval_above_time_limit
    if limit is None or (workload.time_limit and workload.time_limit <= limit):
        return ""
    subject = "each trial" if workload.is_trial else "each task" if workload.is_array else "this"
    demand = f"could run for {format_duration(workload.time_limit)}" if workload.time_limit else "has no time limit"
    return f"work longer than {format_duration(limit)} needs it, and {subject} {demand}"
