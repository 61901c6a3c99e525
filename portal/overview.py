from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from quotas.warnings import pool_warnings
from tenants.callers import principal_of
from workloads.budgets import budgets_for
from workloads.usage import excess_in, usage_for


def overview(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    pools = usage_for(principal)
    warnings = [*pool_warnings(), *excess_in(pools)] if principal.is_administrator else []
    warnings += [budget.sentence for budget in budgets_for(principal) if budget.state != "ok"]
    return render(request, "portal/overview.html", {"pools": pools, "warnings": warnings})
