"""GPU-seconds spent in a department or project whose budget is for each person or for a term.

`PersonalSpending` rows cache each requester's sum of ended attempts, and the scope's total. So reading a few people
costs the same however many others there are, and a term that is over is not summed again for every reader.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import reduce
from operator import or_

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from core.db import locks
from tenants.models import Account
from tenants.models.scopes import lineage_of
from workloads.accounting.ledger import TimeSpan, charged_to
from workloads.accounting.spending import CACHE_LAG, MAX_SCOPES_FILTERED
from workloads.models import Attempt, PersonalSpending

Periods = Mapping[int, tuple[datetime, datetime]]  # by scope id, the start and the end of its budget's period

_ENDED_TERM_REFRESH = timedelta(days=1)


def spent_by_scope(periods: Periods) -> dict[int, float]:
    totals = list(_cached_totals(periods))
    spent = dict.fromkeys(periods, 0.0) | {total.scope_id: total.gpu_seconds for total in totals}
    for scope_id, _, seconds in _uncached(periods, {total.scope_id: total.until for total in totals}, Q()):
        spent[scope_id] += seconds
    return spent


def spent_by_person(periods: Periods, person_ids: Collection[int] | None) -> dict[tuple[int, int], float]:
    """By the ids of a scope and a person, for these people or for everybody who has spent anything.

    A service account counts as the person who answers for it now.
    """
    if not periods or (person_ids is not None and not person_ids):
        return {}
    accounts = Account.objects.all()
    if person_ids is not None:
        accounts = accounts.filter(Q(pk__in=person_ids) | Q(answers_to__in=person_ids))
    responsible_ids = dict(accounts.exclude(answers_to=None).values_list("pk", "answers_to"))
    by_them = Q(requester__isnull=False) if person_ids is None else Q(requester__in=[*person_ids, *responsible_ids])

    # One statement reads the sums with the rows that say how far they go, so a refresh cannot come between them.
    cached = PersonalSpending.objects.filter(by_them | Q(requester=None), scope__in=periods)
    cached_until = {}
    sums = []
    for scope_id, requester_id, since, ends_at, until, seconds in cached.values_list(
        "scope", "requester", "since", "period_ends_at", "until", "gpu_seconds"
    ):
        if (since, ends_at) == periods[scope_id]:
            cached_until[scope_id] = until
            if requester_id:
                sums.append((scope_id, requester_id, seconds))
    spent = defaultdict[tuple[int, int], float](float)
    for scope_id, requester_id, seconds in (*sums, *_uncached(periods, cached_until, by_them)):
        spent[scope_id, responsible_ids.get(requester_id) or requester_id] += seconds
    return dict(spent)


def people_spending(scope_ids: Collection[int], since: datetime | None = None) -> set[int]:
    """Who has an attempt in these scopes that is live, or that may have ended since that moment."""
    if not scope_ids:
        return set()
    is_recent = Q(ended_at=None) | Q(ended_at__gt=since - CACHE_LAG) if since else Q(ended_at=None)
    rows = _charged(Attempt.objects.filter(is_recent), scope_ids).values_list(
        "path", "requester", "requester__answers_to"
    )
    return {
        responsible_id or requester_id
        for path, requester_id, responsible_id in rows.distinct()
        if any(scope_id in scope_ids for scope_id in lineage_of(path))
    }


def cache_scope_spending(periods: Periods) -> None:
    """Like `cache_spending`. The scopes that share a period are summed together."""
    until = timezone.now() - CACHE_LAG
    PersonalSpending.objects.exclude(scope__in=periods).delete()
    fresh_ids = set()
    for total in _cached_totals(periods):
        is_over = periods[total.scope_id][1] <= total.until
        if total.until > until - (_ENDED_TERM_REFRESH if is_over else CACHE_LAG):
            fresh_ids.add(total.scope_id)
    due = defaultdict[tuple[datetime, datetime], set[int]](set)
    for scope_id, (since, ends_at) in periods.items():
        if scope_id not in fresh_ids and since < until:
            due[since, ends_at].add(scope_id)
    for (since, ends_at), scope_ids in due.items():
        _replace_sums(scope_ids, since, ends_at, until)


def _replace_sums(scope_ids: set[int], since: datetime, ends_at: datetime, until: datetime) -> None:
    span = TimeSpan(since, min(until, ends_at))
    sums: dict[tuple[int, int | None], float] = {(scope_id, None): 0.0 for scope_id in scope_ids}
    for scope_id, requester_id, seconds in _sums(span.attempts().filter(ended_at__lte=until), span, scope_ids):
        sums[scope_id, None] += seconds
        sums[scope_id, requester_id] = sums.get((scope_id, requester_id), 0) + seconds
    rows = [
        PersonalSpending(
            scope_id=scope_id,
            requester_id=requester_id,
            since=since,
            period_ends_at=ends_at,
            until=until,
            gpu_seconds=seconds,
        )
        for (scope_id, requester_id), seconds in sums.items()
    ]
    with transaction.atomic():
        locks.lock("personal spending")  # or two leaders, around a change of leader, could each add their rows
        PersonalSpending.objects.filter(scope__in=scope_ids).delete()
        PersonalSpending.objects.bulk_create(rows, batch_size=1000)


def _cached_totals(periods: Periods) -> Iterator[PersonalSpending]:
    for total in PersonalSpending.objects.filter(scope__in=periods, requester=None):
        if (total.since, total.period_ends_at) == periods[total.scope_id]:
            yield total


def _uncached(periods: Periods, cached_until: Mapping[int, datetime], by_them: Q) -> Iterator[tuple[int, int, float]]:
    """The sums of the attempts that the cache lacks. Scopes that are alike in their times share a query."""
    now = timezone.now()
    alike = defaultdict[tuple[TimeSpan, datetime | None], set[int]](set)
    for scope_id, (since, ends_at) in periods.items():
        alike[TimeSpan(since, min(now, ends_at)), cached_until.get(scope_id)].add(scope_id)
    for (span, until), scope_ids in alike.items():
        attempts = span.attempts().filter(by_them)
        if until:
            attempts = attempts.filter(Q(ended_at=None) | Q(ended_at__gt=until))
        yield from _sums(attempts, span, scope_ids)


def _sums(attempts: QuerySet[Attempt], span: TimeSpan, scope_ids: set[int]) -> Iterator[tuple[int, int, float]]:
    """The ids of a scope and a requester, with GPU-seconds. A pair comes once for each of the scope's projects."""
    rows = _charged(attempts, scope_ids).values_list("path", "requester").annotate(seconds=Sum(span.charged))
    for path, requester_id, seconds in rows:
        for scope_id in scope_ids.intersection(lineage_of(path)):
            yield scope_id, requester_id, seconds


def _charged(attempts: QuerySet[Attempt], scope_ids: Collection[int]) -> QuerySet[Attempt]:
    """For many scopes it also has the attempts of others."""
    under_scopes = reduce(or_, map(charged_to, scope_ids)) if len(scope_ids) <= MAX_SCOPES_FILTERED else Q()
    return attempts.filter(under_scopes, charges_gpus=True).order_by()
