"""Changes the state of a request for more quota, with its audit entry and its event."""

from django.db.models import Q

from quotas import signals
from quotas.models import QuotaRequest
from tenants.auth.principal import Principal
from tenants.services import audit
from tenants.services.notices import NoticeKind, send_notice

State = QuotaRequest.State

_AUDIT_VERBS = {State.APPROVED: "approve", State.REJECTED: "reject", State.CANCELLED: "cancel", State.EXPIRED: "expire"}


def change_request_state(principal: Principal, request: QuotaRequest, state: State) -> QuotaRequest:
    """The caller holds the site's lock, and has checked the principal's right."""
    old = {"state": request.state}
    request.state = state
    request.save()
    new: dict[str, str] = {"state": state}
    if request.comment:
        new["comment"] = request.comment
    audit.record(principal, f"quota-request.{_AUDIT_VERBS[state]}", request.label, request.scope, old=old, new=new)
    actor = principal.name if principal.account else ""
    signals.quota_request_changed.send(QuotaRequest, request=request, actor=actor)
    return request


def cancel_requests_of_archived_scopes(principal: Principal) -> None:
    """Also of those that have ended, since nobody could approve them. The caller holds the site's lock."""
    is_closed = Q(scope__archived=True) | Q(scope__has_ended=True)
    for request in QuotaRequest.objects.filter(is_closed, state=State.PENDING).with_related().order_by("pk"):
        scope = request.scope
        request.comment = (
            f"{scope.kind.capitalize()} {scope.name} was archived." if scope.archived else scope.end_notice
        )
        change_request_state(principal, request, State.CANCELLED)
        if request.requester != principal.account:
            detail = f"Your request for {request.label} is cancelled. {request.comment}"
            send_notice([request.requester], NoticeKind.STRANDED, detail, request.url)
