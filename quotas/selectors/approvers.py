"""Who can decide a request for quota, and until when."""

from collections.abc import Iterable

from quotas.models import QuotaRequest
from tenants.auth.roles import Permission
from tenants.selectors.approvers import DeciderFinder, Deciders


def deciders_by_request(requests: Iterable[QuotaRequest]) -> dict[int, Deciders]:
    """Keyed by id, for the requests that are pending. A request is decided one level above its scope."""
    pending = [request for request in requests if request.state == QuotaRequest.State.PENDING]
    finder = DeciderFinder(Permission.ORGANISE, [request.scope for request in pending])
    deciders = {}
    for request in pending:
        assert request.scope.parent
        deciders[request.pk] = finder.deciders(request.scope.parent, request.requester_ids, request.expires_at)
    return deciders
