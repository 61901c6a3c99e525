"""Finishes what a crash or a lost message left, and keeps time for deadlines."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from quotas.models import Pool
from quotas.services.periods import note_periods
from quotas.services.requests import keep_dates
from quotas.waking import DRIVE, FILE_LOGS, SCHEDULE, SETTLE, send, send_launches
from workloads import logs
from workloads.activity.readings import READ_EVERY, read_activity
from workloads.budgets import note_budgets
from workloads.models import Attempt, DataSource, QueueEntry
from workloads.running import upkeep
from workloads.running.driver import AT_LEISURE
from workloads.running.duties import run_duties
from workloads.running.fairness import note_borrowing
from workloads.services.viewers import dismiss_viewers
from workloads.usage import SUMMARISED_EVERY, note_summaries

POSTPONE = timedelta(seconds=15)  # so an attempt that keeps failing cannot stall the others
BATCH = 1000


def sweep_attempts() -> None:
    unlaunched = Q(launched_at=None, outcome="", ended_at=None)
    run_duties(
        lambda: send_launches(_postponed(Attempt.objects.filter(unlaunched))),
        lambda: wake_what_is_due(Attempt.objects.exclude(unlaunched), DRIVE),
    )


def sweep_data_sources() -> None:
    wake_what_is_due(DataSource.objects.all(), SETTLE)


def sweep_log_tails() -> None:
    """A worker files them, since the sweep may run where the portal's folder is not mounted."""
    if logs.logs_to_file().exists():
        send(FILE_LOGS, 0)  # one wake-up serves all logs


def wake_what_is_due(rows: QuerySet[Any], task: str) -> None:
    for pk in _postponed(rows):
        send(task, pk)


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
        send(SCHEDULE, pool_id)


def sweep_dates() -> None:
    run_duties(keep_dates, note_periods, note_borrowing, upkeep.review_requests, upkeep.stop_overspending)


def wake_attempts(keys: Collection[str]) -> None:
    """One that its launch has made quiet, or is about to, is also noted for the sweep, in case this message is lost."""
    now, attempts = timezone.now(), Attempt.objects.filter(key__in=keys).order_by("pk")
    rows = list(attempts.values_list("pk", "check_at", "launched_at"))
    if quiet := [pk for pk, due, launched_at in rows if due and (due > now + AT_LEISURE or not launched_at)]:
        _move_checks(Attempt.objects.filter(pk__in=quiet), now + POSTPONE)
    for attempt_id, *_ in rows:
        send(DRIVE, attempt_id)


CHORES = (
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
