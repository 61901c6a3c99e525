"""What falls due with time: requests that nobody decided, and work whose budget is spent."""

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from quotas.policies import Policy
from quotas.waking import wake_attempt
from tenants.models import Scope
from tenants.principal import Principal
from tenants.services.saving import assign
from workloads import signals
from workloads.approval_rules import ask_approval
from workloads.budgets import budgets_of
from workloads.models import Attempt, Workload
from workloads.services.approvals import expire
from workloads.states import Outcome, Trigger
from workloads.transitions import locked, move


def review_requests() -> None:
    undecided = Workload.objects.undecided()
    for workload in undecided.filter(approval_expires_at__lte=timezone.now()):
        expire(Principal.system(), workload)
    # A project that has moved has other departments above it, with other rules and other administrators.
    for workload in undecided.exclude(project__path=F("approval_path")):
        with transaction.atomic():
            workload = locked(workload)
            deciding = workload.approval_scope_id
            assign(workload, workload.pending_change or {})  # only to be judged with it; it is not saved
            if not ask_approval(workload, Policy.of(workload.project).scopes):
                workload.approval_scope, workload.approval_path = workload.project, workload.project.path
            workload.save(update_fields=["approval_scope", "approval_path", "approval_reason", "approval_expires_at"])
            if workload.awaits_decision and workload.approval_scope_id != deciding:
                message = "Its project has moved, so others decide it now."
                signals.asked_again.send(Workload, workload=workload, message=message, actor="")


def stop_overspending() -> None:
    for budget in budgets_of(Scope.objects.filter(budget_when_spent="stop").exclude(budget_gpu_hours=None)):
        if not budget.bars_work:
            continue
        live = Attempt.objects.filter(ended_at=None, outcome="", charges_gpus=True, charge__gt=0)
        for attempt in live.filter(workload__project__path__startswith=budget.scope.path).select_related("workload"):
            with transaction.atomic():
                workload = locked(attempt.workload)
                attempt.refresh_from_db()
                if not attempt.outcome:
                    attempt.decide(Outcome.OVER_BUDGET, budget.sentence)
                    move(workload, Trigger.STOP, budget.sentence)
                    wake_attempt(attempt.pk)
