"""Enqueues the rows that are due. That finishes what a crash or a lost message has left, and keeps deadlines."""

from collections.abc import Collection
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Model, Q, QuerySet
from django.utils import timezone

from core.tasks.enqueueing import (
    FILE_LOGS,
    RECONCILE_ARRAY,
    RECONCILE_ATTEMPT,
    RECONCILE_DATA_SOURCE,
    SCHEDULE,
    enqueue,
)
from core.tasks.isolation import run_isolated
from core.tasks.periodic import PeriodicTask
from quotas.models import Pool
from quotas.services.periods import record_due_changes
from quotas.services.requests import expire_requests_and_temporary_quota
from workloads import logs
from workloads.accounting.budgets import refresh_budget_totals
from workloads.backends.plans import is_shared_gpu_key
from workloads.execution.activity import READ_INTERVAL_SECONDS, record_activity
from workloads.execution.reconciler import SLOW_POLL
from workloads.lifecycle.enqueueing import enqueue_launches
from workloads.models import Attempt, DataSource, QueueEntry, Workload
from workloads.periodic import overdue
from workloads.scheduling.borrowing_history import record_borrowing
from workloads.selectors.usage import SUMMARY_INTERVAL_SECONDS, refresh_pool_summaries
from workloads.services.step_progress import advance_steps
from workloads.services.viewers import dismiss_viewers
from workloads.specs.states import State

RETRY_DELAY = timedelta(seconds=15)  # An enqueued row is not due for this long, so a failing one stalls no others.
BATCH_SIZE = 1000


def enqueue_due_attempts() -> None:
    unlaunched = Q(launched_at=None, outcome="", ended_at=None)
    run_isolated(
        lambda: enqueue_launches(_take_due_rows(Attempt.objects.filter(unlaunched))),
        lambda: enqueue_due_rows(Attempt.objects.exclude(unlaunched), RECONCILE_ATTEMPT),
    )


def enqueue_due_data_sources() -> None:
    enqueue_due_rows(DataSource.objects.all(), RECONCILE_DATA_SOURCE)


def enqueue_arrays() -> None:
    """This also brings an array's reason up to date with those of its waiting tasks, which change without a signal."""
    arrays = Workload.objects.filter(is_array=True, ended_at=None)
    for array_id in arrays.exclude(state__in=[State.AWAITING_APPROVAL, State.PAUSED]).values_list("pk", flat=True):
        enqueue(RECONCILE_ARRAY, array_id)


def enqueue_log_filing() -> None:
    """A worker files the logs, since the sweep may run where the portal's folder is not mounted."""
    if logs.logs_to_file().exists():
        enqueue(FILE_LOGS, 0)  # One message serves all logs, so the id means nothing.


def enqueue_scheduling_cycles() -> None:
    """Schedules every pool that has a queue, or whose requested cycle has not run."""
    for pool_id in Pool.objects.filter(pk__in=QueueEntry.objects.values("pool")).values_list("pk", flat=True):
        Pool.objects.filter(pk=pool_id).update(needs_cycle=True)
    for pool_id in Pool.objects.filter(needs_cycle=True).values_list("pk", flat=True):
        enqueue(SCHEDULE, pool_id)


def enforce_deadlines() -> None:
    run_isolated(
        expire_requests_and_temporary_quota,
        record_due_changes,
        record_borrowing,
        overdue.review_requests,
        overdue.stop_overspending,
    )


def enqueue_due_rows(rows: QuerySet[Model], task: str) -> None:
    """Enqueues the task for each row whose `check_at` has passed."""
    for row_id in _take_due_rows(rows):
        enqueue(task, row_id)


def enqueue_attempts_by_key(keys: Collection[str]) -> None:
    """Enqueues the attempts that the watcher has seen change, and the sharers of such GPUs.

    A launch moves `check_at` minutes ahead. So an attempt that has just been launched, or is being launched, is also
    made due soon, in case this message is lost.
    """
    now = timezone.now()
    changed = Q(key__in=keys)
    shared_gpus = list(filter(is_shared_gpu_key, keys))
    if shared_gpus:
        changed |= Q(shared_gpu__in=shared_gpus, ended_at=None)
    rows = list(Attempt.objects.filter(changed).order_by("pk").values_list("pk", "check_at", "launched_at"))
    quiet = [pk for pk, check_at, launched_at in rows if check_at and (check_at > now + SLOW_POLL or not launched_at)]
    if quiet:
        _set_check_at(Attempt.objects.filter(pk__in=quiet), now + RETRY_DELAY)
    for attempt_id, *_ in rows:
        enqueue(RECONCILE_ATTEMPT, attempt_id)


def _take_due_rows(rows: QuerySet[Model]) -> list[int]:
    now = timezone.now()
    return _set_check_at(rows.filter(check_at__lte=now).order_by("check_at"), now + RETRY_DELAY)


def _set_check_at(rows: QuerySet[Model], check_at: datetime) -> list[int]:
    """Returns the ids of the changed rows. A locked row is skipped: it is being handled, and waiting could deadlock."""
    if not rows.exists():  # On SQLite, even an empty transaction would block all others.
        return []
    with transaction.atomic():
        ids = list(rows.select_for_update(skip_locked=True, no_key=True).values_list("pk", flat=True)[:BATCH_SIZE])
        rows.model._base_manager.filter(pk__in=ids).update(check_at=check_at)
    return ids


PERIODIC_TASKS = (
    PeriodicTask("sweep_attempts", enqueue_due_attempts, interval_seconds=1),
    PeriodicTask("advance_steps", advance_steps, interval_seconds=1),
    PeriodicTask("sweep_data_sources", enqueue_due_data_sources, interval_seconds=2),
    PeriodicTask("sweep_pools", enqueue_scheduling_cycles, interval_seconds=5),
    PeriodicTask("sweep_arrays", enqueue_arrays, interval_seconds=5),
    PeriodicTask("dismiss_viewers", dismiss_viewers, interval_seconds=10),
    PeriodicTask("sweep_dates", enforce_deadlines, interval_seconds=10),
    PeriodicTask("note_summaries", refresh_pool_summaries, interval_seconds=SUMMARY_INTERVAL_SECONDS),
    PeriodicTask("read_activity", record_activity, interval_seconds=READ_INTERVAL_SECONDS),
    PeriodicTask("sweep_log_tails", enqueue_log_filing, interval_seconds=30),
    PeriodicTask("note_budgets", refresh_budget_totals, interval_seconds=60),
)
