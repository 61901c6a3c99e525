"""An archived pool has no nodes and no quotas. Its usage stays readable."""

from math import inf

from django.utils import timezone

from quotas.models import Loan, Pool, Quota, QuotaRequest, Window
from quotas.services.periods import end_timed_change
from quotas.services.quotas import drop_quota, write_quota
from quotas.services.requests import cancel_quota_request
from tenants.auth.principal import Principal
from tenants.models import Scope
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
        end_timed_change(principal, loan)
    for window in Window.objects.not_over(now).filter(pool=pool):
        end_timed_change(principal, window)
    for request in QuotaRequest.objects.filter(pool=pool, state=QuotaRequest.State.PENDING):
        cancel_quota_request(principal, request)
    pool.archived_quotas = {}
    for quota in pool.quotas.select_related("scope").order_by("-scope__path"):
        terms = {"guaranteed": quota.guaranteed, "limit": quota.limit, "weight": quota.weight, "rank": quota.rank}
        pool.archived_quotas[str(quota.scope_id)] = terms
        drop_quota(principal, quota, terms)
    pool.save(update_fields=["archived_quotas"])


def restore_quotas(principal: Principal, pool: Pool) -> None:
    """Gives back the quotas that it had. A project that has moved meanwhile gets what its new department has left."""
    left_to_give: dict[int | None, float] = {Scope.objects.site().pk: inf}
    for scope in Scope.objects.filter(pk__in=list(pool.archived_quotas)).order_by("path"):
        if scope.parent_id not in left_to_give:
            continue
        terms = pool.archived_quotas[str(scope.pk)]
        guaranteed = terms["guaranteed"]
        if not scope.archived:
            guaranteed = min(guaranteed, left_to_give[scope.parent_id])
            left_to_give[scope.parent_id] -= guaranteed
        left_to_give[scope.pk] = guaranteed
        write_quota(principal, Quota(scope=scope, pool=pool), terms | {"guaranteed": guaranteed})
    pool.archived_quotas = {}
    pool.save(update_fields=["archived_quotas"])
