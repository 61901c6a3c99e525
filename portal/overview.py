from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from quotas.warnings import pool_warnings
from tenants.callers import principal_of
from workloads.usage import excess_in, usage_for


def overview(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    pools = usage_for(principal)
    context = {"pools": pools, "warnings": [*pool_warnings(), *excess_in(pools)] if principal.is_administrator else []}
    return render(request, "portal/overview.html", context)
