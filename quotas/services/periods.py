"""What loans and maintenance windows share: their dates, and the audit entries as those pass."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core.db import locks
from quotas import signals
from quotas.models import Loan, Pool, Window
from quotas.models.periods import TimedChange, format_utc
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.prices import note_started_prices
from tenants.auth.principal import Principal
from tenants.services import audit
from turnwell.errors import Conflict, Invalid

State = TimedChange.State


def resolve_start(starts_at: datetime | None, ends_at: datetime | None) -> datetime:
    """A start that has passed means now."""
    start = max(now := timezone.now(), starts_at or now)
    if ends_at and ends_at <= start:
        fault = "has passed" if ends_at <= now else f"is not after the start, {format_utc(start)}"
        raise Invalid.at("ends_at", f"{format_utc(ends_at)} {fault}. A date means its first moment, in UTC.")
    return start


def create_timed_change(principal: Principal, period: Loan | Window, **details: object) -> None:
    period.creator, period.audited_as = principal.account, period.state
    period.save()
    dates = {"starts_at": period.starts_at.isoformat(), "ends_at": period.ends_at and period.ends_at.isoformat()}
    _record(principal, period, "create", **dates, reason=period.reason, **details)


def end_timed_change(principal: Principal, period: Loan | Window) -> None:
    """Ends it now, or cancels it if it has not begun."""
    locks.lock(locks.SITE)
    period.refresh_from_db()
    if period.is_over:
        raise Conflict(f"This {period.noun} is {period.state} already.")
    if period.state == State.SCHEDULED:
        period.is_cancelled = True
    else:
        period.ends_at = timezone.now()
    period.audited_as = period.state
    period.save()
    _record(principal, period, "cancel" if period.is_cancelled else "end")


def record_due_changes() -> None:
    """They take effect without this. It tells the audit log, and wakes the scheduler."""
    note_started_prices()
    now = timezone.now()
    due = Q(audited_as=State.SCHEDULED, starts_at__lte=now) | Q(audited_as=State.ACTIVE, ends_at__lte=now)
    for rows in Loan.objects.filter(due), Window.objects.filter(due):
        if rows.exists():
            with transaction.atomic():
                locks.lock(locks.SITE)
                for period in rows.order_by("starts_at"):
                    _note(period)


def _note(period: Loan | Window) -> None:
    before, period.audited_as = period.audited_as, period.state
    period.save(update_fields=["audited_as"])
    if before == State.SCHEDULED:
        _record(Principal.system(), period, "begin", at=period.starts_at.isoformat())
    if period.ends_at and period.audited_as == State.ENDED:
        _record(Principal.system(), period, "end", at=period.ends_at.isoformat())


def _record(principal: Principal, period: Loan | Window, verb: str, **details: object) -> None:
    audit.record(principal, f"{period.noun}.{verb}", period.label, period.home, new={"id": period.pk, **details})
    if isinstance(period, Loan):  # after an outage, one that is over can have its beginning still to be told
        signals.loan_changed.send(Loan, loan=period, state=State.ACTIVE if verb == "begin" else period.audited_as)
    enqueue_scheduling(Pool.objects.filter(cluster=period.pool.cluster_id).values_list("pk", flat=True))


note_periods = record_due_changes  # MOVED

start_of = resolve_start  # MOVED

open_period = create_timed_change  # MOVED

close_period = end_timed_change  # MOVED
