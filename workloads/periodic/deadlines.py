"""What falls due with time: requests that nobody decided, and work whose budget is spent."""

from functools import partial

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from core.tasks.isolation import run_each_isolated, run_for_rows
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.saving import assign
from workloads import signals
from workloads.accounting.budgets import Budget, attempts_stopped_by, budgets_of
from workloads.approvals.rules import ask_approval
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.transitions import locked, move
from workloads.models import Attempt, Workload
from workloads.services.approvals import expire
from workloads.specs.states import Outcome, Trigger


def review_requests() -> None:
    run_each_isolated(_expire_requests, _review_moved_requests)


def _expire_requests() -> None:
    due = Workload.objects.undecided().filter(approval_expires_at__lte=timezone.now())
    run_for_rows(partial(expire, Principal.system()), due)


def _review_moved_requests() -> None:
    run_for_rows(_review_moved_request, Workload.objects.undecided().exclude(project__path=F("approval_path")))


@transaction.atomic
def _review_moved_request(workload: Workload) -> None:
    """A project that has moved has other departments above it, with other rules and other administrators."""
    workload = locked(workload)
    deciding = workload.approval_scope_id
    assign(workload, workload.pending_change or {})  # only to be judged with it; it is not saved
    if not ask_approval(workload, Policy.of(workload.project).scopes):
        workload.approval_scope = workload.project
        workload.approval_path = workload.project.path
    workload.save(update_fields=["approval_scope", "approval_path", "approval_reason", "approval_expires_at"])
    if workload.awaits_decision and workload.approval_scope_id != deciding:
        message = "Its project has moved, so others decide it now."
        signals.asked_again.send(Workload, workload=workload, message=message, actor="")


def stop_overspending() -> None:
    budgets = budgets_of(Scope.objects.filter(budget_when_spent="stop").exclude(budget_gpu_hours=None))
    run_for_rows(_stop_work_under, budgets)


def _stop_work_under(budget: Budget) -> None:
    run_for_rows(partial(_stop_attempt, budget), attempts_stopped_by(budget).select_related("workload"))


@transaction.atomic
def _stop_attempt(budget: Budget, attempt: Attempt) -> None:
    workload = locked(attempt.workload)
    attempt.refresh_from_db()
    if not attempt.outcome:
        attempt.decide(Outcome.OVER_BUDGET, budget.sentence)
        move(workload, Trigger.STOP, budget.sentence)
        enqueue_reconcile(attempt.pk)
