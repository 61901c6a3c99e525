"""An archived pool has no nodes and no quotas. Its usage stays readable."""

from django.utils import timezone

from quotas.models import Loan, Pool, QuotaRequest, Window
from quotas.services.periods import close_period
from quotas.services.quotas import drop_quota
from quotas.services.requests import cancel
from tenants.principal import Principal
from tenants.services.dependents import require_no_dependents
from turnwell.errors import Conflict, Invalid


def empty_archived_pool(principal: Principal, pool: Pool) -> None:
    """Call as the pool is archived, with the site's lock held. Queued work is then moved or cancelled."""
    try:
        require_no_dependents(principal, pool, refusal=f"Pool {pool.name} cannot be archived")
    except Conflict as conflict:
        raise Invalid.at("archived", conflict.detail) from None
    now = timezone.now()
    for loan in Loan.objects.not_over(now).filter(pool=pool):
        close_period(principal, loan)
    for window in Window.objects.not_over(now).filter(pool=pool):
        close_period(principal, window)
    for request in QuotaRequest.objects.filter(pool=pool, state=QuotaRequest.State.PENDING):
        cancel(principal, request)
    for quota in pool.quotas.select_related("scope").order_by("-scope__path"):
        old = {"guaranteed": quota.guaranteed, "limit": quota.limit, "weight": quota.weight, "rank": quota.rank}
        drop_quota(principal, quota, old)
