"""The page of what takes the room."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from core.http.pagination import numbered_page
from quotas.rules.policies import Policy
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.selectors.storage_limits import storage_url
from workloads.selectors.storage_report import storage_report
from workloads.services.own_volumes import projects_for_own_volumes


def storage_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    scope = Scope.objects.site()
    for kind in Scope.Kind.DEPARTMENT, Scope.Kind.PROJECT:
        if request.GET.get(kind):
            scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(request.GET[kind], kind)
    report = storage_report(principal, scope)
    context = {
        "report": report,
        "scope": scope,
        "above": [(parent, storage_url(parent)) for parent in Policy.for_scope(scope).scopes[:-1]],
        "may_set_limit": scope.parent_id and principal.can_above(Permission.ORGANISE, scope),
        "may_make_volume": principal.can_somewhere(Permission.MANAGE_CATALOG) or projects_for_own_volumes(principal),
    }
    return render(request, "portal/storage.html", context | numbered_page(request, report.children))
