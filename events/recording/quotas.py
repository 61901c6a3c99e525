"""Records changes to quotas, quota requests and loans, and guarantees that are not being kept."""

from collections.abc import Sequence

from django.dispatch import receiver
from django.urls import reverse

from events.models import Event
from events.recording.writing import format_timestamp, non_empty, record_events
from events.specs import event_types
from quotas import signals
from quotas.models import Loan, Quota, QuotaRequest
from quotas.models.periods import format_utc
from workloads.models import UnkeptGuarantee
from workloads.signals import guarantees_unkept

_DECISION_BY_STATE = {"approved": "approved", "rejected": "rejected", "expired": "expired", "cancelled": "withdrawn"}


@receiver(signals.quota_changed)
def on_quota_changed(quota: Quota, is_removed: bool, temporary: int | None = None, **_: object) -> None:
    """`temporary`, the number of temporary GPUs, is given only when that number is what changed."""
    scope = quota.scope
    pool_name = quota.pool.name
    data: dict[str, object] = {"name": scope.name, "pool": pool_name}
    if is_removed:
        event_type = event_types.QUOTA_REMOVED
        detail = f"{scope.name} has no quota in {pool_name} any more."
    else:
        event_type = event_types.QUOTA_CHANGED
        limit = "no limit" if quota.limit is None else f"a limit of {quota.limit}"
        detail = f"{scope.name} is guaranteed {quota.guaranteed} in {pool_name}, with {limit}."
        data |= {"guaranteed": quota.guaranteed, "limit": quota.limit, "weight": quota.weight, "rank": quota.rank}
        if temporary is not None:
            data["temporary"] = temporary
            detail += f" It has {temporary} more for a time." if temporary else " It has no temporary GPUs."
    record_events([Event(type=event_type, scope=scope, page=scope.url, data=data | {"detail": detail})])


@receiver(signals.quota_request_changed)
def on_quota_request_moved(request: QuotaRequest, actor: str, **_: object) -> None:
    """The end of an approved request has no event of its own, since the quota's event reports it."""
    decision = _DECISION_BY_STATE.get(request.state, "")
    if decision:
        reason = request.comment
        outcome = "has expired" if decision == "expired" else f"was {decision} by {actor or 'Turnwell'}"
        ending = f": “{reason}”" if reason else "."
        detail = f"The request for {request.label} {outcome}{ending}"
    elif request.state == QuotaRequest.State.PENDING:
        reason = request.justification
        detail = f"{request.requester.name} asks for {request.label}."
    else:
        return
    event = Event(
        type=event_types.APPROVAL_DECIDED if decision else event_types.APPROVAL_WANTED,
        scope=request.scope,
        requester_id=request.requester_id,
        page=reverse("quota-request", args=[request.pk]),
        data={
            "id": str(request.pk),
            "name": request.label,
            "state": request.state,
            "reason": reason,
            "detail": detail,
            "subject": "quota_request",
            "pool": request.pool.name,
            **non_empty(decision=decision, actor=actor),
        },
    )
    record_events([event])


@receiver(signals.loan_changed)
def on_loan_moved(loan: Loan, state: str, **_: object) -> None:
    """The lender and the borrower get separate events that name only themselves, as siblings may not see each other."""
    phrase = {
        "scheduled": f"begins at {format_utc(loan.starts_at)}",
        "active": f"has begun, and lasts {loan.until}",
        "ended": "has ended",
        "cancelled": "was cancelled",
    }[state]
    shared_data = {"id": str(loan.pk), "state": state, "pool": loan.pool.name, "gpus": loan.gpus}
    events = []
    for side, preposition, scope in ("lender", "from", loan.lender), ("borrower", "to", loan.borrower):
        detail = f"The loan of {loan.gpus} in {loan.pool.name} {preposition} {scope.name} {phrase}."
        data = shared_data | {"name": scope.name, "side": side, "detail": detail}
        events.append(Event(type=event_types.TYPE_BY_LOAN_STATE[state], scope=scope, page=scope.url, data=data))
    record_events(events)


@receiver(guarantees_unkept)
def on_guarantees_unkept(episodes: Sequence[UnkeptGuarantee], **_: object) -> None:
    record_events(map(_unkept_guarantee_event, episodes))


def _unkept_guarantee_event(episode: UnkeptGuarantee) -> Event:
    data = {
        "name": episode.project.name,
        "detail": episode.description,
        "pool": episode.pool.name,
        "cause": episode.cause,
        "since": format_timestamp(episode.since),
    }
    return Event(type=event_types.GUARANTEE_UNKEPT, scope=episode.project, page=episode.url, data=data)
