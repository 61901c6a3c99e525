"""Periodic tasks that record the events which no change causes: a budget runs low, or a time limit comes near."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from core.db import locks
from events.models import Event, EventDedupKey
from events.recording.workloads import workload_event
from events.recording.writing import format_timestamp, record_events
from events.specs import event_types
from quotas.models.periods import format_utc
from tenants.models import Scope
from workloads.accounting.budgets import Budget, budgets_of
from workloads.accounting.personal_budgets import PersonalBudget, personal_budgets, with_names
from workloads.models import Attempt, Workload

# A warning comes when a tenth of the time limit is left, within these bounds.
MIN_NOTICE_SECONDS = 300
MAX_NOTICE_SECONDS = 3600


class DueWarning(NamedTuple):
    relevant_until: datetime
    build_event: Callable[[], Event]  # called only if the warning is new


def warn_of_budgets() -> None:
    """Warns once per period and state. A budget that is set to another amount can be warned of again.

    Each person's own budget warns once too. Outside its term, a budget does not warn.
    """
    scopes = Scope.objects.with_budget().filter(archived=False)
    warnings = {}
    for budget in *budgets_of(scopes), *personal_budgets(scopes):
        if budget.state in event_types.TYPE_BY_BUDGET_STATE and not budget.is_outside_term:
            period = f"{budget.scope.budget_period}:{budget.starts_at:%Y-%m-%d}"
            key = f"budget:{budget.scope.pk}:{period}:{budget.gpu_hours}:{budget.state}"
            if isinstance(budget, PersonalBudget):
                key += f":{budget.person_id}"
            warnings[key] = DueWarning(budget.ends_at, partial(_budget_event, budget))
    _record_new_warnings(warnings)


def warn_of_time_limits() -> None:
    """Warns once per attempt and time limit."""
    now = timezone.now()
    running = Attempt.objects.filter(ended_at=None, outcome="", workload__time_limit__gte=2 * MIN_NOTICE_SECONDS)
    rows = running.order_by().values_list("pk", "workload", "started_at", "workload__time_limit", "workload__ran_for")
    warnings = {}
    for attempt_id, workload_id, started_at, limit_seconds, used_seconds in rows:
        if not started_at or not limit_seconds:
            continue
        deadline = started_at + timedelta(seconds=limit_seconds - used_seconds)
        notice_seconds = min(max(limit_seconds / 10, MIN_NOTICE_SECONDS), MAX_NOTICE_SECONDS)
        if 0 < (deadline - now).total_seconds() <= notice_seconds:
            key = f"time-limit:{attempt_id}:{limit_seconds}"
            warnings[key] = DueWarning(deadline, partial(_time_limit_event, workload_id, deadline))
    _record_new_warnings(warnings)


def _record_new_warnings(warnings: Mapping[str, DueWarning]) -> None:
    """`warnings` is keyed by `EventDedupKey.key`. The first check only saves taking the lock when nothing is new."""
    if not _unrecorded_keys(warnings):
        return
    with transaction.atomic():
        locks.lock("marks")
        keys = _unrecorded_keys(warnings)
        EventDedupKey.objects.bulk_create(
            EventDedupKey(key=key, kept_until=warnings[key].relevant_until + timedelta(days=1)) for key in keys
        )
        record_events(warnings[key].build_event() for key in keys)


def _unrecorded_keys(warnings: Mapping[str, DueWarning]) -> list[str]:
    recorded = EventDedupKey.objects.filter(key__in=warnings).values_list("key", flat=True)
    return sorted(warnings.keys() - set(recorded))


def _budget_event(budget: Budget) -> Event:
    scope = budget.scope
    person_id = None
    if isinstance(budget, PersonalBudget):
        person_id = budget.person_id
        [budget] = with_names([budget])
    data = {
        "name": scope.name,
        "state": budget.state,
        "detail": budget.status_message,
        "period": scope.budget_period,
        "gpu_hours": budget.gpu_hours,
        "spent": round(budget.spent, 1),
    }
    return Event(
        type=event_types.TYPE_BY_BUDGET_STATE[budget.state],
        scope=scope,
        requester_id=person_id,
        page=scope.url,
        data=data,
    )


def _time_limit_event(workload_id: int, deadline: datetime) -> Event:
    workload = Workload.objects.get(pk=workload_id)
    detail = (
        f"Workload {workload.name} reaches its time limit at {format_utc(deadline)}, and then fails. "
        "You can change the limit."
    )
    return workload_event(workload, event_types.ABOUT_TO_TIME_OUT, detail, deadline=format_timestamp(deadline))
