"""GPU-hours spent against budgets. Like all usage, they are derived from attempts."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from django.db.models import Q, Sum
from django.utils import timezone

from tenants.models import Scope
from tenants.principal import Principal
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
    now, budgets = timezone.now(), []
    for scope in scopes:
        if scope.budget_gpu_hours is not None:
            starts_at, ends_at = period_of(scope.budget_period, now)
            budgets.append(Budget(scope, scope.budget_gpu_hours, _spent(scope, starts_at, now), starts_at, ends_at))
    return budgets


def budgets_for(principal: Principal) -> list[Budget]:
    return budgets_of(
        Scope.objects.visible_to(principal).filter(archived=False).exclude(budget_gpu_hours=None).order_by("path")
    )


def period_of(period: str, now: datetime) -> tuple[datetime, datetime]:
    """In UTC. A week starts on Monday."""
    today = now.astimezone(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if months := _MONTHS.get(period):
        first = (today.month - 1) // months * months
        years, following = divmod(first + months, 12)
        return today.replace(month=first + 1, day=1), today.replace(year=today.year + years, month=following + 1, day=1)
    start = today - timedelta(days=today.weekday()) if period == "week" else today
    return start, start + timedelta(days=7 if period == "week" else 1)


def _spent(scope: Scope, since: datetime, now: datetime) -> float:
    attempts = Attempt.objects.filter(workload__project__path__startswith=scope.path, charges_gpus=True).order_by()
    within = attempts.filter(admitted_at__gte=since, ended_at__isnull=False).aggregate(total=Sum("gpu_seconds"))[
        "total"
    ]
    across = attempts.filter(Q(ended_at=None) | Q(admitted_at__lt=since, ended_at__gt=since))
    rest = sum(
        charge * ((ended_at or now) - max(admitted_at, since)).total_seconds()
        for charge, admitted_at, ended_at in across.values_list("charge", "admitted_at", "ended_at")
    )
    return ((within or 0) + rest) / 3600
