"""The scopes and pools that a form about somebody's quota offers."""

from django.db.models import Count, Q, QuerySet

from quotas.models import Pool, Quota
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.scopes import ScopeQuerySet


def scopes_with_quota_set_by(principal: Principal) -> ScopeQuerySet:
    """The departments and projects in use whose parent the principal organises."""
    return Scope.objects.filter(
        principal.where(Permission.ORGANISE, "parent"), parent__isnull=False, archived=False, has_ended=False
    )


def pool_choices(
    principal: Principal, offered: QuerySet[Scope], chosen: str, *, with_new_pools: bool = False
) -> list[tuple[str, str]]:
    """The first is the form's default: a pool in which the chosen scope has quota, or else most offered scopes have.

    `chosen` is the value of the form's field, such as project:llm, or empty. `with_new_pools` adds the pools that the
    principal does not see for want of a quota there.
    """
    kind, _, name = chosen.partition(":")
    quotas = Quota.objects.filter(scope__in=offered).order_by().values_list("pool")
    counts = quotas.annotate(own=Count("pk", filter=Q(scope__kind=kind, scope__name=name)), total=Count("pk"))
    counts_by_pool = {pool_id: (own, total) for pool_id, own, total in counts}
    pools = Pool.objects.all() if with_new_pools else Pool.objects.visible_to(principal)
    ranked = sorted(pools.in_use().order_by("pk"), key=lambda pool: counts_by_pool.get(pool.pk, (0, 0)), reverse=True)
    return [(pool.name, pool.name if pool.pk in counts_by_pool else f"{pool.name} (no quota yet)") for pool in ranked]
