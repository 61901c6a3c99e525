"""GPU-seconds spent since a moment, by department and project.

`Spending` rows cache the sums of ended attempts, so that a yearly budget does not read a year of attempts.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import reduce
from operator import or_

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import TimeSpan, charged_to
from workloads.accounting.reports.corrections import record_late_end
from workloads.accounting.waste.guarantees import drop_totals_after
from workloads.models import Attempt, PersonalSpending, Spending

# A cached sum stops this long before the present, because an attempt's end is recorded after the fact.
# The sum is also recomputed at this interval.
CACHE_LAG = timedelta(minutes=10)
MAX_SCOPES_FILTERED = 8  # For more, it is quicker to sum all attempts.


def spent_since(since: datetime, now: datetime, scope_ids: Collection[int]) -> dict[int, float]:
    """An attempt counts for its project, and for the departments that were above the project at its admission."""
    span = TimeSpan(since, now)
    under_scopes = reduce(or_, map(charged_to, scope_ids), Q()) if len(scope_ids) <= MAX_SCOPES_FILTERED else Q()
    cached = Spending.objects.filter(since=since).first()
    # A row that an earlier release stored is keyed by id and not by path, and cannot be used.
    if cached and all(key.startswith("/") for key in cached.gpu_seconds):
        later = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=cached.until))
        sums = [*cached.gpu_seconds.items(), *_gpu_seconds_by_path(later.filter(under_scopes), span).items()]
    else:
        sums = list(_gpu_seconds_by_path(span.attempts().filter(under_scopes), span).items())
    spent = defaultdict[int, float](float)
    for path, seconds in sums:
        for scope_id in lineage_of(path):
            spent[scope_id] += seconds
    return {scope_id: spent[scope_id] for scope_id in scope_ids if scope_id in spent}


def cache_spending(period_starts: Collection[datetime]) -> None:
    """Each sum is computed from attempts alone, and never from the previous sum, so none can drift."""
    until = timezone.now() - CACHE_LAG
    Spending.objects.exclude(since__in=period_starts).delete()
    fresh = Spending.objects.filter(until__gt=until - CACHE_LAG).values_list("since", flat=True)
    for since in {start for start in period_starts if start < until} - set(fresh):
        ended = Attempt.objects.filter(ended_at__gte=since, ended_at__lte=until)
        sums = _gpu_seconds_by_path(ended, TimeSpan(since, until))
        Spending.objects.update_or_create(since=since, defaults={"until": until, "gpu_seconds": sums})


def invalidate_spending_for(attempt: Attempt) -> None:
    """Call this when an attempt is found to have ended, which after an outage can be long ago.

    The cached sums that lack the attempt are dropped. If it has counted as running in a month that is closed,
    a correction is recorded.
    """
    if attempt.ended_at and attempt.ended_at <= timezone.now() - CACHE_LAG:
        Spending.objects.filter(until__gte=attempt.ended_at).delete()
        PersonalSpending.objects.filter(scope__in=lineage_of(attempt.path), until__gte=attempt.ended_at).delete()
        drop_totals_after(attempt.pool_id, attempt.ended_at)
        record_late_end(attempt)


def _gpu_seconds_by_path(attempts: QuerySet[Attempt], span: TimeSpan) -> dict[str, float]:
    rows = attempts.filter(charges_gpus=True).order_by().values_list("path")
    return dict(rows.annotate(seconds=Sum(span.charged)))
