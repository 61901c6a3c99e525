from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tenants import audit_search
from tenants.callers import principal_of
from tenants.entries import AuditFilter
from tenants.models import AuditEntry, Scope
from tenants.pages.paging import newest_first
from tenants.roles import Permission
from turnwell.errors import Invalid


def _query(request: HttpRequest) -> dict[str, str]:
    return {name: request.GET[name].strip() for name in AuditFilter.model_fields if request.GET.get(name)}


def audit_log(request: HttpRequest) -> HttpResponse:
    principal, query, refusal = principal_of(request), _query(request), ""
    try:
        rows = audit_search.search(principal, query)
    except Invalid as invalid:
        rows, refusal = AuditEntry.objects.none(), invalid.detail
    departments = Scope.objects.allowing(principal, Permission.READ_AUDIT).departments().order_by("name")
    context = {**newest_first(request, rows), "query": query, "refusal": refusal, "departments": departments}
    return render(request, "tenants/audit.html", context, status=400 if refusal else 200)


def audit_export(request: HttpRequest) -> HttpResponse:
    return audit_search.export(audit_search.search(principal_of(request), _query(request)))
