"""GPU-hours spent against the budgets of departments and projects.

`spending.py` sums the hours. Once a budget is spent, `scheduling/admission_checks.py` keeps new work in the queue. With
`when_spent: stop`, `periodic/overdue.py` also stops the running attempts, whose workloads are then queued again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.accounting.ledger import charged_to, fill_missing_paths
from workloads.accounting.spending import cache_spending, spent_since
from workloads.models import Attempt
from workloads.models.attempts import USED_GPUS

_MONTHS_IN_PERIOD = {"month": 1, "quarter": 3, "year": 12}
_EFFECTS_WHEN_SPENT = {
    "warn": "Work goes on.",
    "wait": "Running work goes on, and nothing new starts",
    "stop": "Running work is stopped, and nothing starts",
}


@dataclass(frozen=True)
class Budget:
    """A scope's budget in its current period."""

    scope: Scope
    gpu_hours: int
    spent: float
    starts_at: datetime
    ends_at: datetime

    @property
    def state(self) -> str:
        if self.spent >= self.gpu_hours:
            return "spent"
        return "low" if 100 * self.spent >= self.scope.budget_warn_at * self.gpu_hours else "ok"

    @property
    def left(self) -> float:
        return max(0, self.gpu_hours - self.spent)

    @property
    def blocks_work(self) -> bool:
        return self.state == "spent" and self.scope.budget_when_spent != "warn"

    @property
    def status_message(self) -> str:
        hours = f"{int(self.spent):,} of its {self.gpu_hours:,} GPU-hours"
        summary = f"{self.scope.name} has spent {hours} for this {self.scope.budget_period}."
        if self.state != "spent":
            return summary
        effect = _EFFECTS_WHEN_SPENT[self.scope.budget_when_spent]
        if self.blocks_work:
            return f"{summary} {effect} until {self.ends_at:%Y-%m-%d} UTC, or until it is raised."
        return f"{summary} {effect}"


def budgets_of(scopes: Iterable[Scope]) -> list[Budget]:
    """The budgets of those scopes that have one, in the order given."""
    budgeted = [scope for scope in scopes if scope.budget_gpu_hours is not None]
    now = timezone.now()
    scope_ids = {scope.pk for scope in budgeted}
    bounds = {scope.budget_period: budget_period_bounds(scope.budget_period, now) for scope in budgeted}
    gpu_seconds = {period: spent_since(starts_at, now, scope_ids) for period, (starts_at, _) in bounds.items()}
    budgets = []
    for scope in budgeted:
        spent_hours = gpu_seconds[scope.budget_period].get(scope.pk, 0) / 3600
        budgets.append(Budget(scope, scope.budget_gpu_hours or 0, spent_hours, *bounds[scope.budget_period]))
    return budgets


def budgets_for(principal: Principal) -> list[Budget]:
    scopes = Scope.objects.visible_to(principal).filter(archived=False).exclude(budget_gpu_hours=None)
    return budgets_of(scopes.order_by("path"))


def attempts_stopped_by(budget: Budget) -> QuerySet[Attempt]:
    """A spent budget that says `stop` stops the attempts that are charged to it, wherever their projects are now."""
    if not (budget.blocks_work and budget.scope.budget_when_spent == "stop"):
        return Attempt.objects.none()
    live = Attempt.objects.filter(charged_to(budget.scope.pk), ended_at=None, outcome="", charges_gpus=True)
    return live.alias(used=USED_GPUS).filter(used__gt=0)


def refresh_budget_totals() -> None:
    """A periodic task: caches the spending of every kind of period that some budget uses."""
    fill_missing_paths()
    periods = Scope.objects.exclude(budget_gpu_hours=None).values_list("budget_period", flat=True).distinct()
    cache_spending({budget_period_bounds(period, timezone.now())[0] for period in periods})


def budget_period_bounds(period: str, now: datetime) -> tuple[datetime, datetime]:
    """The start and the end of the period that contains `now`, in UTC. A week starts on Monday."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if period in _MONTHS_IN_PERIOD:
        months = _MONTHS_IN_PERIOD[period]
        start_index = (today.month - 1) // months * months  # January is 0
        years, end_index = divmod(start_index + months, 12)
        start = today.replace(month=start_index + 1, day=1)
        return start, start.replace(year=start.year + years, month=end_index + 1)
    if period == "week":
        monday = today - timedelta(days=today.weekday())
        return monday, monday + timedelta(days=7)
    return today, today + timedelta(days=1)
