"""Sums usage by any columns of attempts. Closed months of a large site are read from `UsageSum` rows, a cache.

Nothing has to invalidate that cache. An attempt that has ended changes only along with a `Correction`, and a month's
sums count only while it has no more corrections than when it was summed. Attempts that had not ended are in no sum.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from typing import Any, NamedTuple

from django.core.exceptions import EmptyResultSet
from django.db import connection, transaction
from django.db.models import FilteredRelation, Max, Min, Q, QuerySet, Sum
from django.utils import timezone

from core.db.sql import fetch_large_sums
from turnwell.errors import Invalid
from workloads.accounting.ledger import Epoch, TimeSpan
from workloads.accounting.reports.dimensions import label_key_of
from workloads.accounting.reports.figures import Figures, aggregates
from workloads.accounting.reports.periods import next_step_start
from workloads.models import Attempt, Correction, UsageMonth, UsageSum

MAX_GROUPS = 100_000
MIN_CACHED_ATTEMPTS = 10_000  # a month with fewer is quick to sum each time
CACHE_INTERVAL_SECONDS = 600
_CACHE_LAG = timedelta(hours=1)  # by then, all that was admitted in the month has long been committed
_CACHED_COLUMNS = "path", "project_id", "pool_id", "price", "currency"
_READABLE_COLUMNS = {"path", "project", "pool", "price", "label_set", "requester"}
_SUMMED_FIGURES = Figures._fields[: Figures._fields.index("longest_wait")]
_LAST_PRICED = Max("admitted_at", filter=Q(price__isnull=False))


class UsageGroup(NamedTuple):
    key: tuple[Any, ...]  # a value for each column
    currency: str  # as the attempts have it, so it can be empty
    last_priced_at: float | None  # the Unix time of the latest admission with a price
    figures: Figures


def sum_usage(span: TimeSpan, columns: Sequence[str], condition: Q, *, is_limited: bool = False) -> list[UsageGroup]:
    """A key has a group for each currency. A column is one of an attempt's, or `label:KEY`.

    With `is_limited`, more than `MAX_GROUPS` are refused.
    """
    limit = MAX_GROUPS if is_limited else None
    needed = _columns_in(condition) | {"label_set" if label_key_of(column) else column for column in columns}
    months = _cached_months_in(span) if needed <= _READABLE_COLUMNS else []
    parts = []
    if months:
        sums = {f"{name}_": Sum(name) for name in _SUMMED_FIGURES}
        figures = {"last_priced": Epoch(Max("last_priced_at")), **sums, "longest_": Max("longest_wait")}
        by_requesters = "requester" in needed
        by_labels = "label_set" in needed or not by_requesters
        rows = UsageSum.objects.filter(condition, month__in=months, by_labels=by_labels, by_requesters=by_requesters)
        parts.append(_grouped(rows, columns, figures))
    for part, attempts in _uncached_parts(span, months):
        figures = {"last_priced": Epoch(_LAST_PRICED), **aggregates(part)}
        parts.append(_grouped(attempts.filter(condition), columns, figures))
    groups = _read_groups(parts, len(columns), limit)
    if months and UsageMonth.objects.filter(pk__in=[month.pk for month in months]).count() < len(months):
        return sum_usage(span, columns, condition, is_limited=is_limited)  # one was deleted meanwhile
    return groups


def attempts_in(span: TimeSpan) -> QuerySet[Attempt]:
    """As `span.attempts()`. A cached month says by when they had ended, which spares a search of all later attempts."""
    month = UsageMonth.objects.filter(since__lt=span.until, until__gte=span.until).first()
    if not month or not month.last_ended_at:
        return span.attempts()
    had_ended = Q(ended_at__gte=span.since, ended_at__lte=max(month.last_ended_at, month.until))
    return span.attempts().filter(had_ended | Q(pk__in=month.left_out))


def with_columns(rows: QuerySet[Any], columns: Sequence[str]) -> tuple[QuerySet[Any], list[str]]:
    """Joins the labels that the columns name. Returns the rows, and the lookup for each column."""
    lookups = []
    for index, column in enumerate(columns):
        key = label_key_of(column)
        if key:
            pair = FilteredRelation("label_set__pairs", condition=Q(label_set__pairs__key=key))
            rows = rows.alias(**{f"label_{index}": pair})
        lookups.append(f"label_{index}__value" if key else column)
    return rows, lookups


def cache_closed_months() -> None:
    """A periodic task: sums each large month that has no sums, or outdated ones."""
    first_end = Attempt.objects.aggregate(first=Min("ended_at"))["first"]
    if not first_end:
        return
    closed = TimeSpan(_month_start(first_end), _month_start(timezone.now() - _CACHE_LAG))
    cached = {month.since: month for month in _cached_months_in(closed)}
    since = closed.since
    while since < closed.until:
        until = datetime.combine(next_step_start(since.date(), "month"), time(), UTC)
        if since in cached:
            is_due = Attempt.objects.filter(pk__in=cached[since].left_out, ended_at__isnull=False).exists()
        else:
            ended = Attempt.objects.filter(ended_at__gte=since, ended_at__lt=until).order_by()
            is_due = ended[:MIN_CACHED_ATTEMPTS].count() == MIN_CACHED_ATTEMPTS
        if is_due:
            _cache_month(TimeSpan(since, until))
        since = until


def _cache_month(span: TimeSpan) -> None:
    """The order of the queries matters: whatever changes after one of the first two is noticed by readers."""
    corrections = _corrections_of(span).count()
    left_out = list(span.attempts().filter(Q(ended_at=None) | Q(path="")).values_list("pk", flat=True))
    ended = span.attempts().exclude(pk__in=left_out)
    last_ended_at = ended.aggregate(last=Max("ended_at"))["last"]
    with transaction.atomic():
        UsageMonth.objects.filter(since=span.since).delete()
        month = UsageMonth.objects.create(
            since=span.since, until=span.until, corrections=corrections, left_out=left_out, last_ended_at=last_ended_at
        )
        for further_columns in ["label_set_id"], ["requester_id"], ["label_set_id", "requester_id"]:
            _insert_sums(month, ended, [*_CACHED_COLUMNS, *further_columns])


def _insert_sums(month: UsageMonth, attempts: QuerySet[Attempt], columns: Sequence[str]) -> None:
    """The rows stay in the database. Making thousands of instances would hold up the sweep's other threads."""
    figures = aggregates(TimeSpan(month.since, month.until))
    sums = attempts.values_list(*columns).annotate(last_priced=_LAST_PRICED, **figures)
    select, parameters = sums.query.sql_with_params()
    names = ", ".join(
        ["month_id", "by_labels", "by_requesters", *columns, "last_priced_at", *_SUMMED_FIGURES, "longest_wait"]
    )
    insert = f"INSERT INTO {UsageSum._meta.db_table} ({names}) SELECT %s, %s, %s, sums.* FROM ({select}) sums"
    with connection.cursor() as cursor:
        cursor.execute(insert, [month.pk, "label_set_id" in columns, "requester_id" in columns, *parameters])


def _columns_in(condition: Any) -> set[str]:
    """Of a `Q`, or of one of its children."""
    if isinstance(condition, Q):
        return {column for child in condition.children for column in _columns_in(child)}
    lookup, _ = condition
    return {lookup.partition("__")[0]}


def _cached_months_in(span: TimeSpan) -> list[UsageMonth]:
    """Those that lie wholly inside the span and are up to date, the oldest first."""
    months = list(UsageMonth.objects.filter(since__gte=span.since, until__lte=span.until).order_by("since"))
    corrected = list(_corrections_of(span).values_list("since", "until")) if months else []
    return [
        month
        for month in months
        if month.corrections == sum(since <= month.until and until >= month.since for since, until in corrected)
    ]


def _corrections_of(span: TimeSpan) -> QuerySet[Correction]:
    return Correction.objects.filter(since__lte=span.until, until__gte=span.since)


def _uncached_parts(span: TimeSpan, months: Sequence[UsageMonth]) -> Iterator[tuple[TimeSpan, QuerySet[Attempt]]]:
    since = span.since
    for month in months:
        if since < month.since:
            gap = TimeSpan(since, month.since)
            yield gap, attempts_in(gap)
        if month.left_out:
            whole = TimeSpan(month.since, month.until)
            yield whole, whole.attempts().filter(pk__in=month.left_out)
        since = month.until
    rest = TimeSpan(since, span.until)
    yield rest, attempts_in(rest)


def _grouped(rows: QuerySet[Any], columns: Sequence[str], figures: dict[str, Any]) -> QuerySet[Any]:
    rows, lookups = with_columns(rows, columns)
    return rows.values_list(*lookups, "currency").annotate(**figures)


def _read_groups(parts: Sequence[QuerySet[Any]], width: int, limit: int | None) -> list[UsageGroup]:
    """The database adds up the parts. With thousands of groups, Python would take longer for that than all queries."""
    selects = []
    parameters: list[Any] = []
    for part in parts:
        with suppress(EmptyResultSet):
            select, own_parameters = part.query.sql_with_params()
            selects.append(select)
            parameters += own_parameters
    if not selects:
        return []
    sql = selects[0] if len(selects) == 1 else _sum_of_selects(selects, width)
    found = fetch_large_sums(f"{sql} LIMIT {limit + 1}" if limit else sql, parameters)
    if limit and len(found) > limit:
        advice = "Choose fewer dimensions, a shorter period or a filter. A report by workload has no such limit."
        raise Invalid.at("by", f"This report would sum more than {limit:,} groups. {advice}")
    return [UsageGroup(row[:width], row[width], row[width + 1], Figures(*row[width + 2 :])) for row in found]


def _sum_of_selects(selects: Sequence[str], width: int) -> str:
    key = ", ".join([*(f"key_{index}" for index in range(width)), "currency"])
    # PostgreSQL would give the sum of counts as a decimal.
    sums = ", ".join(
        f"CAST(SUM({name}) AS bigint)" if name in ("attempts", "preemptions") else f"SUM({name})"
        for name in _SUMMED_FIGURES
    )
    return (
        f"WITH parts ({key}, last_priced, {', '.join(_SUMMED_FIGURES)}, longest) AS ({' UNION ALL '.join(selects)}) "
        f"SELECT {key}, MAX(last_priced), {sums}, MAX(longest) FROM parts GROUP BY {key}"
    )


def _month_start(moment: datetime) -> datetime:
    return datetime.combine(moment.astimezone(UTC).date().replace(day=1), time(), UTC)
