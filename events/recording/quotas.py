from typing import Any

from django.dispatch import receiver

from events.models import Event
from events.recording.writing import if_any, record
from events.specs import event_types
from quotas import signals
from quotas.models import Loan, Quota, QuotaRequest
from quotas.models.periods import in_utc

_DECISIONS = {"approved": "approved", "rejected": "rejected", "expired": "expired", "cancelled": "withdrawn"}


@receiver(signals.quota_changed)
def on_quota(quota: Quota, is_removed: bool, temporary: int | None = None, **_: Any) -> None:
    """`temporary` is given when that is what has changed."""
    scope, pool = quota.scope, quota.pool.name
    data: dict[str, Any] = {"name": scope.name, "pool": pool}
    if is_removed:
        data["detail"] = f"{scope.name} has no quota in {pool} any more."
    else:
        limit = "no limit" if quota.limit is None else f"a limit of {quota.limit}"
        data["detail"] = f"{scope.name} is guaranteed {quota.guaranteed} in {pool}, with {limit}."
        data |= {field: getattr(quota, field) for field in ("guaranteed", "limit", "weight", "rank")}
        if temporary is not None:
            data["temporary"] = temporary
            data["detail"] += f" It has {temporary} more for a time." if temporary else " It has no temporary GPUs."
    type_ = event_types.QUOTA_REMOVED if is_removed else event_types.QUOTA_CHANGED
    record([Event(type=type_, scope=scope, page=scope.url, data=data)])


@receiver(signals.request_moved)
def on_request(request: QuotaRequest, actor: str, **_: Any) -> None:
    """When an approved one ends, the quota's own event tells of it."""
    if decision := _DECISIONS.get(request.state, ""):
        reason = request.comment
        what = "has expired" if decision == "expired" else f"was {decision} by {actor or 'Turnwell'}"
        detail = f"The request for {request.label} {what}" + (f": “{reason}”" if reason else ".")
    elif request.state == QuotaRequest.State.PENDING:
        reason, detail = request.justification, f"{request.requester.name} asks for {request.label}."
    else:
        return
    data = {"id": str(request.pk), "name": request.label, "state": request.state, "reason": reason, "detail": detail}
    event = Event(
        type=event_types.APPROVAL_DECIDED if decision else event_types.APPROVAL_WANTED,
        scope=request.scope,
        requester_id=request.requester_id,
        page=f"/quota-requests/{request.pk}/",
        data=data | {"subject": "quota_request", "pool": request.pool.name, **if_any(decision=decision, actor=actor)},
    )
    record([event])


@receiver(signals.loan_moved)
def on_loan(loan: Loan, state: str, **_: Any) -> None:
    """Each side gets an event of its own, which does not name the other: siblings do not see each other."""
    what = {
        "scheduled": f"begins at {in_utc(loan.starts_at)}",
        "active": f"has begun, and lasts {loan.until}",
        "ended": "has ended",
        "cancelled": "was cancelled",
    }[state]
    data = {"id": str(loan.pk), "state": state, "pool": loan.pool.name, "gpus": loan.gpus}
    sides = ("lender", "from", loan.lender), ("borrower", "to", loan.borrower)
    events = []
    for side, word, scope in sides:
        detail = f"The loan of {loan.gpus} in {loan.pool.name} {word} {scope.name} {what}."
        own = {"name": scope.name, "side": side, "detail": detail}
        events.append(Event(type=event_types.LOANS[state], scope=scope, page=scope.url, data=data | own))
    record(events)
