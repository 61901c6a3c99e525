"""Acts on what falls due with time: requests that nobody has decided, and work whose budget is spent.

Time limits are kept by `execution/outcomes.py`.
"""

from functools import partial

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from core.tasks.isolation import run_for_rows, run_isolated
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.saving import assign_fields
from workloads import signals
from workloads.accounting.budgets import Budget, attempts_stopped_by, budgets_of
from workloads.approvals.rules import apply_approval_rules
from workloads.lifecycle.stopping import stop_attempt
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Workload
from workloads.services.approvals import expire
from workloads.specs.states import Outcome


def review_requests() -> None:
    run_isolated(_expire_requests, _review_moved_requests)


def stop_overspending() -> None:
    budgets = budgets_of(Scope.objects.filter(budget_when_spent="stop").exclude(budget_gpu_hours=None))
    run_for_rows(_stop_attempts_over, budgets)


def _expire_requests() -> None:
    due = Workload.objects.undecided().filter(approval_expires_at__lte=timezone.now())
    run_for_rows(partial(expire, Principal.system()), due)


def _review_moved_requests() -> None:
    run_for_rows(_review_moved_request, Workload.objects.undecided().exclude(project__path=F("approval_path")))


@transaction.atomic
def _review_moved_request(workload: Workload) -> None:
    """A project that has moved has other departments above it, with other approval rules and other approvers."""
    workload = lock_workload(workload)
    old_scope_id = workload.approval_scope_id
    assign_fields(
        workload, workload.pending_change or {}
    )  # The rules judge the workload with its change, which is not saved.
    if not apply_approval_rules(workload, Policy.for_scope(workload.project).scopes):
        workload.approval_scope = workload.project
        workload.approval_path = workload.project.path
    workload.save(update_fields=["approval_scope", "approval_path", "approval_reason", "approval_expires_at"])
    if workload.awaits_decision and workload.approval_scope_id != old_scope_id:
        message = "Its project has moved, so others decide it now."
        signals.asked_again.send(Workload, workload=workload, message=message, actor="")


def _stop_attempts_over(budget: Budget) -> None:
    attempts = attempts_stopped_by(budget).select_related("workload")
    run_for_rows(lambda attempt: stop_attempt(attempt, Outcome.OVER_BUDGET, budget.status_message), attempts)
