"""What loans and maintenance windows share: their dates, and the audit entries as those dates pass."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core.db import locks
from quotas import signals
from quotas.models import Loan, Pool, Window
from quotas.models.periods import TimedChange, format_utc
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.prices import refresh_scheduled_prices
from tenants.auth.principal import Principal
from tenants.services import audit
from turnwell.errors import Conflict, Invalid

State = TimedChange.State


def resolve_start(starts_at: datetime | None, ends_at: datetime | None) -> datetime:
    """No start, or one that has passed, means now. Refuses an end that is not after the start."""
    now = timezone.now()
    start = max(now, starts_at or now)
    if ends_at and ends_at <= start:
        fault = "has passed" if ends_at <= now else f"is not after the start, {format_utc(start)}"
        raise Invalid.at("ends_at", f"{format_utc(ends_at)} {fault}. A date means its first moment, in UTC.")
    return start


def create_timed_change(principal: Principal, change: Loan | Window, **details: object) -> None:
    change.creator = principal.account
    change.audited_as = change.state
    change.save()
    dates = {"starts_at": change.starts_at.isoformat(), "ends_at": change.ends_at and change.ends_at.isoformat()}
    _record(principal, change, "create", **dates, reason=change.reason, **details)


def end_timed_change(principal: Principal, change: Loan | Window) -> None:
    """Ends the loan or window now, or cancels it if it has not begun."""
    locks.lock(locks.SITE)
    change.refresh_from_db()
    if change.is_over:
        raise Conflict(f"This {change.noun} is {change.state} already.")
    if change.state == State.SCHEDULED:
        change.is_cancelled = True
    else:
        change.ends_at = timezone.now()
    change.audited_as = change.state
    change.save()
    _record(principal, change, "cancel" if change.is_cancelled else "end")


def record_due_changes() -> None:
    """Audits the loans and windows that have begun or ended, and enqueues a cycle. They take effect without this."""
    refresh_scheduled_prices()
    now = timezone.now()
    due = Q(audited_as=State.SCHEDULED, starts_at__lte=now) | Q(audited_as=State.ACTIVE, ends_at__lte=now)
    for rows in Loan.objects.filter(due), Window.objects.filter(due):
        if rows.exists():
            with transaction.atomic():
                locks.lock(locks.SITE)
                for change in rows.order_by("starts_at"):
                    _record_due_change(change)


def _record_due_change(change: Loan | Window) -> None:
    before = change.audited_as
    change.audited_as = change.state
    change.save(update_fields=["audited_as"])
    if before == State.SCHEDULED:
        _record(Principal.system(), change, "begin", at=change.starts_at.isoformat())
    if change.ends_at and change.audited_as == State.ENDED:
        _record(Principal.system(), change, "end", at=change.ends_at.isoformat())


def _record(principal: Principal, change: Loan | Window, verb: str, **details: object) -> None:
    audit.record(principal, f"{change.noun}.{verb}", change.label, change.audit_scope, new={"id": change.pk, **details})
    if isinstance(change, Loan):
        # After an outage, the beginning of a loan can be recorded when the loan is over already.
        signals.loan_changed.send(Loan, loan=change, state=State.ACTIVE if verb == "begin" else change.audited_as)
    enqueue_scheduling(Pool.objects.filter(cluster=change.pool.cluster_id).values_list("pk", flat=True))
