"""Expires the logs and the timelines of finished workloads, once they are older than the settings allow.

A workload has an `_expired_at` column for each kind of data, with a partial index of the finished workloads in which
that column is null. So a run reads only the rows that are due.
"""

import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_isolated
from workloads import logs
from workloads.models import Attempt, TimelineEntry, Workload

BATCH_SIZE = 200  # workloads
RUN_SECONDS = 10  # after which a run begins no further batch
EXPIRED = "expired"  # the kind of the one entry that replaces an expired timeline


def expire_logs() -> None:
    # Until an attempt's `check_at` is cleared, the reconciler may still be saving its log.
    unfinished_attempts = Attempt.objects.filter(workload=OuterRef("pk"), check_at__isnull=False)
    workloads = Workload.objects.exclude(Exists(unfinished_attempts))
    run_isolated(
        lambda: expire_in_batches(workloads, "logs_expired_at", settings.KEEP_LOGS, _empty_logs),
        lambda: logs.erase_parts(seconds=RUN_SECONDS),
    )


def expire_timelines() -> None:
    expire_in_batches(Workload.objects.all(), "events_expired_at", settings.KEEP_TIMELINES, _replace_timelines)


def expire_in_batches(
    workloads: QuerySet[Workload], column: str, kept_for: timedelta | None, expire: Callable[[list[int]], None]
) -> None:
    """Calls `expire` with the ids of due workloads. It must set their `column` once it has finished with them."""
    if not kept_for:
        return
    due = workloads.filter(**{column: None}, ended_at__lt=timezone.now() - kept_for).order_by("ended_at")
    deadline = time.monotonic() + RUN_SECONDS
    with exclusive(column, wait=False) as held:
        while held and (batch := list(due.values_list("pk", flat=True)[:BATCH_SIZE])):
            expire(batch)
            if time.monotonic() > deadline:
                return


@transaction.atomic
def _empty_logs(workload_ids: list[int]) -> None:
    Workload.objects.filter(pk__in=workload_ids).update(logs_expired_at=timezone.now())
    logs.empty_logs(workload_ids)


@transaction.atomic
def _replace_timelines(workload_ids: list[int]) -> None:
    now = timezone.now()
    message = "Its timeline has expired. Its attempts and the audit log are kept."
    Workload.objects.filter(pk__in=workload_ids).update(events_expired_at=now)
    TimelineEntry.objects.filter(workload__in=workload_ids).delete()
    TimelineEntry.objects.bulk_create(
        TimelineEntry(workload_id=pk, at=now, kind=EXPIRED, message=message) for pk in workload_ids
    )
