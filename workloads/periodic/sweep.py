"""Finishes what a crash or a lost message left, and keeps time for deadlines."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from core.tasks.enqueueing import DRIVE, FILE_LOGS, SCHEDULE, SETTLE, enqueue
from core.tasks.isolation import run_each_isolated
from quotas.models import Pool
from quotas.services.periods import note_periods
from quotas.services.requests import keep_dates
from workloads import logs
from workloads.accounting.budgets import note_budgets
from workloads.execution.activity import READ_EVERY, read_activity
from workloads.execution.reconciler import SLOW_POLL
from workloads.lifecycle.enqueueing import enqueue_launches
from workloads.models import Attempt, DataSource, QueueEntry
from workloads.periodic import deadlines
from workloads.scheduling.borrowing_history import note_borrowing
from workloads.selectors.usage import SUMMARISED_EVERY, note_summaries
from workloads.services.viewers import dismiss_viewers

POSTPONE = timedelta(seconds=15)  # so an attempt that keeps failing cannot stall the others
BATCH = 1000


def sweep_attempts() -> None:
    unlaunched = Q(launched_at=None, outcome="", ended_at=None)
    run_each_isolated(
        lambda: enqueue_launches(_postponed(Attempt.objects.filter(unlaunched))),
        lambda: enqueue_due_rows(Attempt.objects.exclude(unlaunched), DRIVE),
    )


def sweep_data_sources() -> None:
    enqueue_due_rows(DataSource.objects.all(), SETTLE)


def sweep_log_tails() -> None:
    """A worker files them, since the sweep may run where the portal's folder is not mounted."""
    if logs.logs_to_file().exists():
        enqueue(FILE_LOGS, 0)  # one wake-up serves all logs


def enqueue_due_rows(rows: QuerySet[Any], task: str) -> None:
    for pk in _postponed(rows):
        enqueue(task, pk)


def _postponed(rows: QuerySet[Any]) -> list[int]:
    now = timezone.now()
    return _move_checks(rows.filter(check_at__lte=now).order_by("check_at"), now + POSTPONE)


def _move_checks(rows: QuerySet[Any], to: datetime) -> list[int]:
    """A row that is locked is being seen to, and waiting for it could deadlock."""
    if not rows.exists():  # on SQLite a transaction holds up all others
        return []
    with transaction.atomic():
        keys = list(rows.select_for_update(skip_locked=True, no_key=True).values_list("pk", flat=True)[:BATCH])
        rows.model._base_manager.filter(pk__in=keys).update(check_at=to)
    return keys


def sweep_pools() -> None:
    for pool_id in Pool.objects.filter(pk__in=QueueEntry.objects.values("pool")).values_list("pk", flat=True):
        Pool.objects.filter(pk=pool_id).update(pass_wanted=True)
    for pool_id in Pool.objects.filter(pass_wanted=True).values_list("pk", flat=True):
        enqueue(SCHEDULE, pool_id)


def sweep_dates() -> None:
    run_each_isolated(keep_dates, note_periods, note_borrowing, deadlines.review_requests, deadlines.stop_overspending)


def enqueue_attempts_by_key(keys: Collection[str]) -> None:
    """One that its launch has made quiet, or is about to, is also noted for the sweep, in case this message is lost."""
    now, attempts = timezone.now(), Attempt.objects.filter(key__in=keys).order_by("pk")
    rows = list(attempts.values_list("pk", "check_at", "launched_at"))
    if quiet := [pk for pk, due, launched_at in rows if due and (due > now + SLOW_POLL or not launched_at)]:
        _move_checks(Attempt.objects.filter(pk__in=quiet), now + POSTPONE)
    for attempt_id, *_ in rows:
        enqueue(DRIVE, attempt_id)


PERIODIC_TASKS = (
    (sweep_attempts, 1),
    (sweep_data_sources, 2),
    (sweep_pools, 5),
    (dismiss_viewers, 10),
    (sweep_dates, 10),
    (note_summaries, SUMMARISED_EVERY),
    (read_activity, READ_EVERY),
    (sweep_log_tails, 30),
    (note_budgets, 60),
)
