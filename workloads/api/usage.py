"""The present use of quotas and budgets."""

from collections.abc import Callable
from dataclasses import replace

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from core.http.serializers import unpaged_response, unpaged_schema
from quotas.models import Pool
from tenants.api.filters import SummaryQuery
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.accounting.budgets import budgets_for
from workloads.api.serializers import (
    BudgetSerializer,
    PoolUsageSerializer,
)
from workloads.selectors.usage import usage_for


class UsageView(BaseAPIView):
    """For each pool, the tree of quotas with what is used and queued now."""

    @extend_schema(
        summary="Get the tree of quotas with its use",
        responses=unpaged_schema(PoolUsageSerializer),
        parameters=[spec_parameters(SummaryQuery)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        query = SummaryQuery.of(request.GET)
        pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
        usages = usage_for(principal, pools.called(query.pool) if query.pool else pools, with_waits=True)
        if query.project or query.department or query.q:
            matches = _scope_matcher(query, principal)
            usages = [
                replace(usage, branches=[branch for branch in usage.branches if matches(branch.scope)])
                for usage in usages
            ]
        return unpaged_response(PoolUsageSerializer, usages)


class BudgetListView(BaseAPIView):
    """What is spent of each budget in its present period."""

    @extend_schema(
        summary="List budgets",
        responses=unpaged_schema(BudgetSerializer),
        parameters=[spec_parameters(SummaryQuery), OpenApiParameter("pool", exclude=True)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        matches = _scope_matcher(SummaryQuery.of(request.GET, but="pool"), principal)
        budgets = [budget for budget in budgets_for(principal) if matches(budget.scope)]
        return unpaged_response(BudgetSerializer, budgets)


def _scope_matcher(query: SummaryQuery, principal: Principal) -> Callable[[Scope], bool]:
    is_inside = query.scope_matcher(principal)
    return lambda scope: is_inside(scope) and query.matches_text(scope.name, scope.title)
