"""All that approving one request would do: whether it would start, what it would use, and what it could cost."""

from dataclasses import dataclass, replace

from tenants.auth.principal import Principal
from workloads.approvals.subjects import Subject, subject_of, with_pending_change
from workloads.models import Workload
from workloads.selectors.approval_costs import describe_approval_costs
from workloads.selectors.approval_effects import describe_approval_effects
from workloads.services.dry_run import Forecast, forecast_in_best_pool
from workloads.specs.states import State


@dataclass(frozen=True)
class ApprovalOutlook:
    forecast: Forecast | None
    effects: list[str]
    cost: str


def approval_outlook(principal: Principal, workload: Workload) -> ApprovalOutlook:
    if not workload.awaits_decision:
        return ApprovalOutlook(forecast=None, effects=[], cost="")
    [effects] = describe_approval_effects(principal, [workload])
    [cost] = describe_approval_costs([workload])
    return ApprovalOutlook(forecast_if_approved(workload), effects, cost)


def forecast_if_approved(workload: Workload) -> Forecast | None:
    """Runs the scheduler on a snapshot. Returns None unless the approval would leave the workload in the queue."""
    if not workload.awaits_decision or workload.state not in (State.AWAITING_APPROVAL, State.QUEUED):
        return None
    proposed = with_pending_change(workload)
    forecast = replace(forecast_in_best_pool(proposed), project=workload.project.name)
    if subject_of(workload) is Subject.EXPERIMENT:
        return replace(forecast, reason=f"For its first trial: {forecast.reason}")
    return forecast
