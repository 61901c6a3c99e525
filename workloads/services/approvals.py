from django.db import transaction
from django.utils import timezone

from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.errors import Conflict, Forbidden
from workloads.entries import Decision
from workloads.models import Workload
from workloads.services.control import audited, end_early
from workloads.states import Outcome, Trigger
from workloads.transitions import locked, move, require_move


def approve(principal: Principal, workload: Workload, decision: Decision) -> Workload:
    return _decide(principal, workload, decision, Trigger.APPROVE, "approve")


def reject(principal: Principal, workload: Workload, decision: Decision) -> Workload:
    return _decide(principal, workload, decision, Trigger.REJECT, "reject")


@transaction.atomic
def revoke(principal: Principal, workload: Workload, decision: Decision) -> Workload:
    """Takes an approval back. Whatever has started is stopped, and the workload ends as rejected."""
    workload = locked(workload)
    principal.require(Permission.APPROVE, workload.approval_scope or workload.project)
    require_move(workload, Trigger.REVOKE)
    if not workload.approval_scope:
        raise Conflict(f"Workload {workload.key} needed no approval. Cancel it instead.")
    if not workload.is_ending_for_good:
        with audited(principal, workload, "revoke", comment=decision.comment):
            message = _said("Approval revoked", principal, decision)
            end_early(principal, workload, Trigger.REVOKE, Outcome.REVOKED, message)
    return workload


def is_own(principal: Principal, workload: Workload) -> bool:
    return bool(principal.account and principal.account.responsible_id == workload.requester.responsible_id)


@transaction.atomic
def _decide(principal: Principal, workload: Workload, decision: Decision, trigger: Trigger, action: str) -> Workload:
    workload = locked(workload)
    principal.require(Permission.APPROVE, workload.approval_scope or workload.project)
    require_move(workload, trigger)
    if is_own(principal, workload):
        raise Forbidden("Somebody else has to decide your own request. You can cancel it.")
    workload.decided_by, workload.decided_at = principal.account, timezone.now()
    workload.decision_comment = decision.comment
    workload.save(update_fields=["decided_by", "decided_at", "decision_comment"])
    with audited(principal, workload, action, comment=decision.comment):
        move(workload, trigger, _said(trigger.capitalize(), principal, decision), principal.name)
    return workload


def _said(what: str, principal: Principal, decision: Decision) -> str:
    return f"{what} by {principal.name}" + (f": “{decision.comment}”" if decision.comment else ".")
