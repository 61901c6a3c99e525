"""GPU-hours spent against the budgets of departments and projects.

A budget can be a total, an amount for each person (`personal_budgets.py`), or both. Outside its term it has no hours.
`spending.py` and `scope_spending.py` sum the hours.

Once a budget is spent, `scheduling/admission_checks.py` keeps new work in the queue. With
`when_spent: stop`, `periodic/overdue.py` also stops the running attempts, whose workloads are then queued again.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.accounting.ledger import charged_to, fill_missing_paths
from workloads.accounting.scope_spending import cache_scope_spending, spent_by_scope
from workloads.accounting.spending import cache_spending, spent_since
from workloads.models import Attempt
from workloads.models.attempts import USED_GPUS

TERM = "term"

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
    def is_outside_term(self) -> bool:
        return self.scope.budget_period == TERM and not self.starts_at <= timezone.now() < self.ends_at

    @property
    def state(self) -> str:
        if self.spent >= self.gpu_hours or self.is_outside_term:
            return "spent"
        return "low" if 100 * self.spent >= self.scope.budget_warn_at * self.gpu_hours else "ok"

    @property
    def left(self) -> float:
        return 0 if self.is_outside_term else max(0, self.gpu_hours - self.spent)

    @property
    def blocks_work(self) -> bool:
        return self.state == "spent" and self.scope.budget_when_spent != "warn"

    @property
    def status_message(self) -> str:
        hours = f"{int(self.spent):,} of its {self.gpu_hours:,} GPU-hours"
        return self._with_effect(f"{self.scope.name} has spent {hours} for {describe_period(self.scope)}.")

    @property
    def charged_attempts(self) -> Q:
        return charged_to(self.scope.pk)

    def _with_effect(self, summary: str) -> str:
        if self.state != "spent":
            return summary
        scope = self.scope
        no_hours = f"The budget of {scope.name} has no GPU-hours"
        if not self.is_outside_term:
            relief = (
                "it is raised" if scope.budget_period == TERM else f"{self.ends_at:%Y-%m-%d} UTC, or until it is raised"
            )
        elif timezone.now() < self.starts_at:
            summary = f"{no_hours} before its term, which starts on {scope.budget_first_day} UTC."
            relief = "then"
        else:
            summary = f"{no_hours} after its term, which ended on {scope.budget_last_day} UTC."
            relief = "it gets another term, or is removed"
        effect = _EFFECTS_WHEN_SPENT[scope.budget_when_spent]
        return f"{summary} {effect} until {relief}." if self.blocks_work else f"{summary} {effect}"


def describe_period(scope: Scope) -> str:
    if scope.budget_period == TERM:
        return f"the term from {scope.budget_first_day} to {scope.budget_last_day}"
    return f"this {scope.budget_period}"


def budgets_of(scopes: Iterable[Scope]) -> list[Budget]:
    """The total budgets of those scopes that have one, in the order given."""
    budgeted = [scope for scope in scopes if scope.budget_gpu_hours is not None]
    now = timezone.now()
    periods = periods_of(budgeted)
    gpu_seconds = spent_by_scope({scope.pk: periods[scope.pk] for scope in budgeted if scope.budget_period == TERM})
    scope_ids_by_start = defaultdict[datetime, set[int]](set)
    for scope in budgeted:
        if scope.budget_period != TERM:
            scope_ids_by_start[periods[scope.pk][0]].add(scope.pk)
    for starts_at, scope_ids in scope_ids_by_start.items():
        gpu_seconds |= spent_since(starts_at, now, scope_ids)
    return [
        Budget(scope, scope.budget_gpu_hours or 0, gpu_seconds.get(scope.pk, 0) / 3600, *periods[scope.pk])
        for scope in budgeted
    ]


def periods_of(scopes: Iterable[Scope]) -> dict[int, tuple[datetime, datetime]]:
    """By scope id, the start and the end of its budget's term, or else of its present period."""
    now = timezone.now()
    periods = {}
    for scope in scopes:
        if scope.budget_first_day and scope.budget_last_day:
            starts_at = datetime.combine(scope.budget_first_day, time(), UTC)
            periods[scope.pk] = starts_at, datetime.combine(scope.budget_last_day + timedelta(days=1), time(), UTC)
        else:
            periods[scope.pk] = budget_period_bounds(scope.budget_period, now)
    return periods


def budgets_for(principal: Principal) -> list[Budget]:
    scopes = Scope.objects.visible_to(principal).filter(archived=False).exclude(budget_gpu_hours=None)
    return budgets_of(scopes.order_by("path"))


def attempts_stopped_by(budget: Budget) -> QuerySet[Attempt]:
    """A spent budget that says `stop` stops the attempts that are charged to it, wherever their projects are now."""
    if not (budget.blocks_work and budget.scope.budget_when_spent == "stop"):
        return Attempt.objects.none()
    live = Attempt.objects.filter(budget.charged_attempts, ended_at=None, outcome="", charges_gpus=True)
    return live.alias(used=USED_GPUS).filter(used__gt=0)


def refresh_budget_totals() -> None:
    """A periodic task: caches the spending of every kind of period that some budget uses."""
    fill_missing_paths()
    totals = Scope.objects.exclude(budget_gpu_hours=None).exclude(budget_period=TERM)
    periods = totals.values_list("budget_period", flat=True).distinct()
    cache_spending({budget_period_bounds(period, timezone.now())[0] for period in periods})
    is_summed_alone = Q(budget_period=TERM) | Q(budget_gpu_hours_per_person__isnull=False)
    cache_scope_spending(periods_of(Scope.objects.with_budget().filter(is_summed_alone, archived=False)))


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
