from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from tenants.callers import principal_of
from tenants.models import AuditEntry
from tenants.pages.paging import newest_first
from tenants.roles import Permission


def audit_log(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.READ_AUDIT)
    rows = AuditEntry.objects.visible_to(principal).select_related("scope")
    return render(request, "tenants/audit.html", newest_first(request, rows))
