"""Works out which monthly totals a correction changes, and records the correction."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime, time, timedelta

from django.db.models import Max, Min, QuerySet, Sum
from django.db.models.functions import Coalesce
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.models import Installation, Scope
from tenants.models.scopes import lineage_of
from tenants.services import audit
from workloads.accounting.ledger import TimeSpan
from workloads.accounting.reports.periods import next_step_start
from workloads.models import Attempt, Correction
from workloads.models.corrections import ChangedTotal

# A month ends first at UTC+14, and last at UTC-12.
_EARLIEST_ZONE = timedelta(hours=14)
_LATEST_ZONE = timedelta(hours=-12)


def span_of(attempts: QuerySet[Attempt]) -> TimeSpan:
    now = timezone.now()
    bounds = attempts.aggregate(since=Min("admitted_at"), until=Max(Coalesce("ended_at", now)))
    return TimeSpan(bounds["since"] or now, bounds["until"] or now)


def monthly_totals(attempts: QuerySet[Attempt], span: TimeSpan) -> list[ChangedTotal]:
    """The totals as they stand. Their new values equal the old, until the caller changes them."""
    site_currency = Installation.objects.get().currency
    names = _department_names()
    totals = []
    for month, month_span in _months_of(span):
        groups = (month_span.attempts() & attempts).values_list(
            "path", "project__name", "pool__name", "price", "currency"
        )
        for path, project, pool, price, currency, seconds in groups.annotate(seconds=Sum(month_span.charged)):
            hours = seconds / 3600
            cost = None if price is None else price * hours
            currency = "" if price is None else (currency or site_currency)
            if hours > 0:
                total = ChangedTotal(
                    month=month,
                    path=path,
                    department=_departments_in(path, names),
                    project=project,
                    pool=pool,
                    old_hours=hours,
                    new_hours=hours,
                    old_cost=cost,
                    new_cost=cost,
                    old_currency=currency,
                    new_currency=currency,
                )
                totals.append(total)
    return sorted(totals, key=lambda total: (total.month, total.department, total.project, total.pool))


def summarise_by_month(totals: Sequence[ChangedTotal]) -> dict[str, str]:
    """For each month, a line such as "8.0 hours, from 1,600.00 USD to 16.00 USD"."""
    months = defaultdict(list)
    for total in totals:
        months[total.month].append(total)
    lines = {}
    for month, parts in months.items():
        old_hours = sum(part.old_hours for part in parts)
        old = _format_costs([(part.old_cost, part.old_currency) for part in parts])
        new = _format_costs([(part.new_cost, part.new_currency) for part in parts])
        taken_off = "" if any(part.new_hours for part in parts) else " taken off"
        lines[month] = f"{old_hours:,.1f} hours{taken_off}, from {old} to {new}"
    return lines


def draft_correction(
    principal: Principal, detail: str, reason: str, span: TimeSpan, totals: Sequence[ChangedTotal]
) -> Correction:
    changes = [asdict(total) for total in totals]
    return Correction(
        detail=detail, reason=reason, creator=principal.name, since=span.since, until=span.until, changes=changes
    )


def record_correction(principal: Principal, correction: Correction, target: str) -> None:
    correction.save()
    new = {"id": correction.pk, "detail": correction.detail, "reason": correction.reason}
    totals = {"totals": summarise_by_month(correction.totals)}
    audit.record(principal, "usage.correct", target, Scope.objects.site(), new=new | totals)


def start_of_open_usage() -> datetime:
    """No usage from this moment on is in a month that has closed in any time zone. It can be a few hours away."""
    today = (timezone.now() + _EARLIEST_ZONE).astimezone(UTC).date()
    return datetime.combine(today.replace(day=1), time(), UTC) - _LATEST_ZONE


def record_late_end(attempt: Attempt) -> None:
    """An attempt counts as running until its end is known. If a month has closed since that end, its totals fall."""
    now = timezone.now()
    assert attempt.ended_at
    is_month_open_everywhere = _month_at(attempt.ended_at + _LATEST_ZONE) == _month_at(now + _EARLIEST_ZONE)
    if not attempt.used_gpus or is_month_open_everywhere:
        return
    span = TimeSpan(attempt.ended_at, now)
    department = _departments_in(attempt.path, _department_names())
    totals = []
    for month, month_span in _months_of(span):
        hours = attempt.used_gpus * (month_span.until - month_span.since).total_seconds() / 3600
        total = ChangedTotal(
            month=month,
            path=attempt.path,
            department=department,
            project=attempt.project.name,
            pool=attempt.pool.name,
            old_hours=hours,
            new_hours=0,
            old_cost=None if attempt.price is None else attempt.price * hours,
            new_cost=None if attempt.price is None else 0.0,
            old_currency=attempt.currency,
            new_currency=attempt.currency,
        )
        totals.append(total)
    system = Principal.system()
    detail = f"Attempt {attempt.key} was found to have ended at {attempt.ended_at:%Y-%m-%d %H:%M} UTC."
    reason = "It had counted as running, because an outage or a restore hid its end."
    record_correction(system, draft_correction(system, detail, reason, span, totals), attempt.key)


def _department_names() -> dict[int, str]:
    return dict(Scope.objects.departments().values_list("pk", "name"))


def _departments_in(path: str, names: Mapping[int, str]) -> str:
    return " / ".join(names[scope_id] for scope_id in lineage_of(path) if scope_id in names)


def _months_of(span: TimeSpan) -> Iterator[tuple[str, TimeSpan]]:
    since = span.since.astimezone(UTC)
    while since < span.until:
        until = datetime.combine(next_step_start(since.date(), "month"), time(), UTC)
        yield _month_at(since), TimeSpan(since, min(until, span.until))
        since = until


def _month_at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m}"


def _format_costs(costs: Sequence[tuple[float | None, str]]) -> str:
    sums = defaultdict[str, float](float)
    for cost, currency in costs:
        if cost is not None:
            sums[currency] += cost
    return " and ".join(f"{amount:,.2f} {currency}" for currency, amount in sorted(sums.items())) or "unpriced"
