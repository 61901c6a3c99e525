"""Events that fall due with time. The sweep writes each once."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial

from django.db import transaction
from django.utils import timezone

from core.db import locks
from events.models import Event, EventDedupKey
from events.recording.workloads import about
from events.recording.writing import record
from events.specs import event_types
from quotas.models.periods import in_utc
from tenants.models import Scope
from workloads.accounting.budgets import Budget, budgets_of
from workloads.models import Attempt, Workload

# A warning comes when a tenth of the time limit is left, within these bounds.
LEAST_NOTICE, MOST_NOTICE = 300, 3600

Due = Mapping[str, tuple[datetime, Callable[[], Event]]]  # by its mark: until when that is needed, and the event


def warn_of_budgets() -> None:
    """Once in a period for each state. A budget that is set to another amount starts afresh."""
    due = {}
    for budget in budgets_of(Scope.objects.filter(archived=False).exclude(budget_gpu_hours=None)):
        if budget.state in event_types.BUDGETS:
            period = f"{budget.scope.budget_period}:{budget.starts_at:%Y-%m-%d}"
            key = f"budget:{budget.scope.pk}:{period}:{budget.gpu_hours}:{budget.state}"
            due[key] = budget.ends_at, partial(_of_budget, budget)
    _write_once(due)


def warn_of_time_limits() -> None:
    """Once for each attempt and limit."""
    now, due = timezone.now(), {}
    running = Attempt.objects.filter(ended_at=None, outcome="", workload__time_limit__gte=2 * LEAST_NOTICE)
    facts = "pk", "workload", "started_at", "workload__time_limit", "workload__ran_for"
    for pk, workload_id, started_at, limit, ran_for in running.order_by().values_list(*facts):
        if started_at and limit:
            deadline = started_at + timedelta(seconds=limit - ran_for)
            if 0 < (deadline - now).total_seconds() <= min(max(limit / 10, LEAST_NOTICE), MOST_NOTICE):
                due[f"time-limit:{pk}:{limit}"] = deadline, partial(_of_time_limit, workload_id, deadline)
    _write_once(due)


def _write_once(due: Due) -> None:
    marked = EventDedupKey.objects.filter(key__in=due).values_list("key", flat=True)
    if not due.keys() - set(marked):
        return
    with transaction.atomic():
        locks.lock("marks")
        new = sorted(due.keys() - set(marked.all()))
        EventDedupKey.objects.bulk_create(
            EventDedupKey(key=key, kept_until=due[key][0] + timedelta(days=1)) for key in new
        )
        record(due[key][1]() for key in new)


def _of_budget(budget: Budget) -> Event:
    scope = budget.scope
    data = {"name": scope.name, "state": budget.state, "detail": budget.sentence, "period": scope.budget_period}
    figures = {"gpu_hours": budget.gpu_hours, "spent": round(budget.spent, 1)}
    return Event(type=event_types.BUDGETS[budget.state], scope=scope, page=scope.url, data=data | figures)


def _of_time_limit(workload_id: int, deadline: datetime) -> Event:
    workload = Workload.objects.get(pk=workload_id)
    detail = f"Workload {workload.name} reaches its time limit at {in_utc(deadline)}, and then fails."
    at = deadline.isoformat(timespec="seconds").replace("+00:00", "Z")
    return about(workload, event_types.ABOUT_TO_TIME_OUT, f"{detail} You can change the limit.", deadline=at)
