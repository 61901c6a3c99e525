"""Lets the logs and the timelines of finished work go, once they have been kept for as long as the settings say.

Each kind has a column of the workload, and an index of the finished ones that lack it. So a run reads only what is due.
"""

import time
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_each_isolated
from workloads import logs
from workloads.models import Attempt, TimelineEntry, Workload

BATCH = 200  # workloads
SECONDS = 10  # after which a run begins no further batch
EXPIRED = "expired"  # the kind of the event that stands in for a timeline


def expire_logs() -> None:
    # The driver may still be saving the log of an attempt that has ended.
    settled = Workload.objects.exclude(Exists(Attempt.objects.filter(workload=OuterRef("pk"), check_at__isnull=False)))
    run_each_isolated(
        lambda: in_batches(settled, "logs_expired_at", settings.KEEP_LOGS, _empty_logs),
        lambda: logs.erase_parts(seconds=SECONDS),
    )


def expire_timelines() -> None:
    in_batches(Workload.objects.all(), "events_expired_at", settings.KEEP_TIMELINES, _replace_timelines)


def in_batches(
    rows: QuerySet[Workload], column: str, kept_for: timedelta | None, expire: Callable[[list[int]], None]
) -> None:
    """`expire` takes workloads' ids, and sets their column once it is done with them."""
    if not kept_for:
        return
    due = rows.filter(**{column: None}, ended_at__lt=timezone.now() - kept_for).order_by("ended_at")
    until = time.monotonic() + SECONDS
    with exclusive(column, wait=False) as held:
        while held and (batch := list(due.values_list("pk", flat=True)[:BATCH])):
            expire(batch)
            if time.monotonic() > until:
                return


@transaction.atomic
def _empty_logs(batch: list[int]) -> None:
    Workload.objects.filter(pk__in=batch).update(logs_expired_at=timezone.now())
    logs.empty(batch)


@transaction.atomic
def _replace_timelines(batch: list[int]) -> None:
    now, message = timezone.now(), "Its timeline has expired. Its attempts and the audit log are kept."
    Workload.objects.filter(pk__in=batch).update(events_expired_at=now)
    TimelineEntry.objects.filter(workload__in=batch).delete()
    TimelineEntry.objects.bulk_create(
        TimelineEntry(workload_id=pk, at=now, kind=EXPIRED, message=message) for pk in batch
    )
