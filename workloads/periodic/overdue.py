"""Acts on what falls due with time: requests that nobody has decided, and work whose budget is spent.

Time limits are kept by `execution/outcomes.py`.
"""

from functools import partial

from django.db.models import F
from django.utils import timezone

from core.tasks.isolation import run_for_rows, run_isolated
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.accounting.budgets import Budget, attempts_stopped_by, budgets_of
from workloads.accounting.personal_budgets import budgets_in_use
from workloads.lifecycle.stopping import stop_attempt
from workloads.models import Workload
from workloads.services.approvals import expire
from workloads.services.rule_changes import follow_move
from workloads.specs.states import Outcome


def review_requests() -> None:
    run_isolated(_expire_requests, _review_moved_requests)


def stop_overspending() -> None:
    scopes = Scope.objects.with_budget().filter(budget_when_spent="stop")
    run_for_rows(
        _stop_attempts_over, [budget for budget in (*budgets_of(scopes), *budgets_in_use(scopes)) if budget.blocks_work]
    )


def _expire_requests() -> None:
    due = Workload.objects.undecided().filter(approval_expires_at__lte=timezone.now())
    run_for_rows(partial(expire, Principal.system()), due)


def _review_moved_requests() -> None:
    run_for_rows(follow_move, Workload.objects.undecided().exclude(project__path=F("approval_path")))


def _stop_attempts_over(budget: Budget) -> None:
    attempts = attempts_stopped_by(budget).select_related("workload")
    run_for_rows(lambda attempt: stop_attempt(attempt, Outcome.OVER_BUDGET, budget.status_message), attempts)
