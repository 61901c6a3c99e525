"""GPU-hours spent against budgets. Like all usage, they are derived from attempts."""

from collections import defaultdict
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

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_EFFECTS = {
    "warn": "Work goes on.",
    "wait": "Running work goes on, and nothing new starts",
    "stop": "Running work is stopped, and nothing starts",
}


@dataclass(frozen=True)
class Budget:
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
    def bars_work(self) -> bool:
        return self.state == "spent" and self.scope.budget_when_spent != "warn"

    @property
    def sentence(self) -> str:
        scope, effect = self.scope, _EFFECTS[self.scope.budget_when_spent]
        hours = f"{int(self.spent):,} of its {self.gpu_hours:,} GPU-hours"
        spent = f"{scope.name} has spent {hours} for this {scope.budget_period}."
        if self.state != "spent":
            return spent
        return (
            f"{spent} {effect} until {self.ends_at:%Y-%m-%d} UTC, or until it is raised."
            if self.bars_work
            else f"{spent} {effect}"
        )


def budgets_of(scopes: Iterable[Scope]) -> list[Budget]:
    if not (budgeted := [scope for scope in scopes if scope.budget_gpu_hours is not None]):
        return []
    now, keys = timezone.now(), {scope.pk for scope in budgeted}
    periods = {scope.budget_period: budget_period_bounds(scope.budget_period, now) for scope in budgeted}
    hours = defaultdict[tuple[str, int], float](float)
    for period, (starts_at, _) in periods.items():
        for key, seconds in spent_since(starts_at, now, keys).items():
            hours[period, key] = seconds / 3600
    return [
        Budget(scope, scope.budget_gpu_hours or 0, hours[scope.budget_period, scope.pk], *periods[scope.budget_period])
        for scope in budgeted
    ]


def attempts_stopped_by(budget: Budget) -> QuerySet[Attempt]:
    """A spent budget that says `stop` stops the attempts that are charged to it, wherever their projects are now."""
    if not (budget.bars_work and budget.scope.budget_when_spent == "stop"):
        return Attempt.objects.none()
    return Attempt.objects.filter(
        charged_to(budget.scope.pk), ended_at=None, outcome="", charges_gpus=True, charge__gt=0
    )


def refresh_budget_totals() -> None:
    fill_missing_paths()
    periods = Scope.objects.exclude(budget_gpu_hours=None).values_list("budget_period", flat=True).distinct()
    cache_spending({budget_period_bounds(period, timezone.now())[0] for period in periods})


def budgets_for(principal: Principal) -> list[Budget]:
    return budgets_of(
        Scope.objects.visible_to(principal).filter(archived=False).exclude(budget_gpu_hours=None).order_by("path")
    )


def budget_period_bounds(period: str, now: datetime) -> tuple[datetime, datetime]:
    """In UTC. A week starts on Monday."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if months := _MONTHS.get(period):
        first = (today.month - 1) // months * months
        years, following = divmod(first + months, 12)
        return today.replace(month=first + 1, day=1), today.replace(year=today.year + years, month=following + 1, day=1)
    start = today - timedelta(days=today.weekday()) if period == "week" else today
    return start, start + timedelta(days=7 if period == "week" else 1)


note_budgets = refresh_budget_totals  # MOVED

period_of = budget_period_bounds  # MOVED
