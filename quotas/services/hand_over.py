"""Hands a leaving person's pending quota requests to somebody else. `portal.offboarding` calls these."""

from quotas.models import QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account
from tenants.services.hand_over import Succession
from turnwell.errors import Conflict


def hand_over_quota_request(succession: Succession, request: QuotaRequest) -> None:
    heir = succession.heir
    if not Principal.of(heir).can(Permission.REQUEST_QUOTA, request.scope):
        raise Conflict(f"{heir.name} may not ask for quota for {request.scope.label}.")
    request.first_requester = request.first_requester or succession.person  # who still may not decide it
    request.requester = heir
    request.save(update_fields=["requester", "first_requester"])
    succession.record("quota-request", request.label, request.scope)


def record_former_sponsor(service_account: Account, person: Account) -> None:
    """Keeps the person from deciding what the account asked for while it still counted as them."""
    QuotaRequest.objects.filter(requester=service_account, first_requester=None).update(first_requester=person)
