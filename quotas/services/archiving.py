"""What happens to a pool's quotas, loans and windows when it is archived, and when it is restored."""

from math import inf

from django.utils import timezone

from quotas.models import Loan, Pool, Quota, QuotaRequest, Window
from quotas.services.periods import end_timed_change
from quotas.services.quotas import QUOTA_FIELDS, drop_quota, write_quota
from quotas.services.requests import cancel_quota_request
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.dependents import require_no_dependents
from turnwell.errors import Conflict, Invalid


def empty_archived_pool(principal: Principal, pool: Pool) -> None:
    """Ends all that refers to a pool that is being archived, and keeps its quotas aside. Hold the site's lock."""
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
        values = {field: getattr(quota, field) for field in QUOTA_FIELDS}
        pool.archived_quotas[str(quota.scope_id)] = values
        drop_quota(principal, quota, values)
    pool.save(update_fields=["archived_quotas"])


def restore_quotas(principal: Principal, pool: Pool) -> None:
    """Gives the pool its quotas back. A project that has moved meanwhile gets what its new department has left."""
    left_to_give: dict[int | None, float] = {Scope.objects.site().pk: inf}
    for scope in Scope.objects.filter(pk__in=list(pool.archived_quotas)).order_by("path"):
        if scope.parent_id not in left_to_give:  # its department has no quota in the pool
            continue
        values = pool.archived_quotas[str(scope.pk)]
        guaranteed = values["guaranteed"]
        if not scope.archived:
            guaranteed = min(guaranteed, left_to_give[scope.parent_id])
            left_to_give[scope.parent_id] -= guaranteed
        left_to_give[scope.pk] = guaranteed
        write_quota(principal, Quota(scope=scope, pool=pool), values | {"guaranteed": guaranteed})
    pool.archived_quotas = {}
    pool.save(update_fields=["archived_quotas"])
