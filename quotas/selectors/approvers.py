"""Who can decide a request for quota, and until when."""

from collections.abc import Iterable

from quotas.models import QuotaRequest
from quotas.services.requests import EXPIRES_AFTER
from tenants.auth.roles import Permission
from tenants.selectors.approvers import DeciderFinder, Deciders


def deciders_by_request(requests: Iterable[QuotaRequest]) -> dict[int, Deciders]:
    """By id, for those that are pending. They are decided one level up."""
    pending = [request for request in requests if request.state == QuotaRequest.State.PENDING]
    finder = DeciderFinder(Permission.ORGANISE, [request.scope for request in pending])
    found = {}
    for request in pending:
        assert request.scope.parent
        askers = request.requester.responsible_id, request.first_requester_id
        expires_at = min(filter(None, [request.until, request.created_at + EXPIRES_AFTER]))
        found[request.pk] = finder.deciders(request.scope.parent, askers, expires_at)
    return found
