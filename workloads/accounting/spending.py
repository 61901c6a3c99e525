"""GPU-seconds since a moment, by department and project, without reading a year of attempts for it."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import TimeSpan
from workloads.accounting.reports.corrections import record_late_end
from workloads.models import Attempt, Spending

_SETTLED_AFTER = timedelta(minutes=10)  # and a sum is made anew as often


def spent_since(since: datetime, now: datetime, scope_ids: Collection[int]) -> dict[int, float]:
    """An attempt counts for its project, and for the departments that were above that at its admission."""
    stretch = TimeSpan(since, now)
    noted = Spending.objects.filter(since=since).first()
    if noted and all(key.startswith("/") for key in noted.gpu_seconds):  # the previous release noted them by id
        later = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=noted.until))
        sums = [*noted.gpu_seconds.items(), *_by_path(later, stretch).items()]
    else:
        sums = list(_by_path(stretch.attempts(), stretch).items())
    spent = defaultdict[int, float](float)
    for path, seconds in sums:
        for scope_id in lineage_of(path):
            spent[scope_id] += seconds
    return {scope_id: spent[scope_id] for scope_id in scope_ids if scope_id in spent}


def cache_spending(starts: Collection[datetime]) -> None:
    """Each sum is made from attempts alone, and never from the one before, so none can drift."""
    until = timezone.now() - _SETTLED_AFTER
    Spending.objects.exclude(since__in=starts).delete()
    fresh = Spending.objects.filter(until__gt=until - _SETTLED_AFTER).values_list("since", flat=True)
    for since in {start for start in starts if start < until} - set(fresh):
        stretch = TimeSpan(since, until)
        sums = _by_path(Attempt.objects.filter(ended_at__gte=since, ended_at__lte=until), stretch)
        Spending.objects.update_or_create(since=since, defaults={"until": until, "gpu_seconds": sums})


def invalidate_spending_for(attempt: Attempt) -> None:
    """For one that has just been found to have ended, which after an outage can be long ago.

    Noted sums lack it and are dropped. If it has counted as running in a month that is closed, that is recorded.
    """
    if attempt.ended_at and attempt.ended_at <= timezone.now() - _SETTLED_AFTER:
        Spending.objects.filter(until__gte=attempt.ended_at).delete()
        record_late_end(attempt)


def _by_path(attempts: QuerySet[Attempt], stretch: TimeSpan) -> dict[str, float]:
    rows = attempts.filter(charges_gpus=True).order_by().values_list("path")
    return dict(rows.annotate(seconds=Sum(stretch.charged)))


forget_spending_without = invalidate_spending_for  # MOVED
