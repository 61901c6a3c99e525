from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone

from core.http.pagination import newest_first_page
from core.time_zones import browser_zone, known_zone
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import AuditEntry, Scope
from tenants.selectors import audit_search
from tenants.selectors.audit_search import AuditFilter
from tenants.selectors.audit_targets import targets_of
from turnwell.errors import Invalid


def _query(request: HttpRequest) -> dict[str, str]:
    typed = {name: request.GET.get(name, "").strip() for name in AuditFilter.model_fields}
    return {"time_zone": browser_zone(request)} | {name: text for name, text in typed.items() if text}


def audit_log(request: HttpRequest) -> HttpResponse:
    """The dates of the filter and the times of the rows are in one zone, by default the browser's."""
    principal = principal_of(request)
    query = _query(request)
    refusal = ""
    try:
        rows = audit_search.search(principal, audit_search.parse_filter(principal, query))
    except Invalid as invalid:
        rows = AuditEntry.objects.none()
        refusal = invalid.detail
    page = newest_first_page(request, rows)
    targets = targets_of(principal, page["rows"])
    context = page | {
        "rows": [(entry, targets[entry.pk]) for entry in page["rows"]],
        "query": query,
        "is_filtered": len(query) > 1,
        "refusal": refusal,
        "departments": Scope.objects.allowing(principal, Permission.READ_AUDIT).departments().order_by("name"),
    }
    with timezone.override(known_zone(query["time_zone"]) or "UTC"):
        return render(request, "tenants/audit.html", context, status=400 if refusal else 200)


def audit_export(request: HttpRequest) -> StreamingHttpResponse:
    principal = principal_of(request)
    return audit_search.export(request, principal, audit_search.parse_filter(principal, _query(request)))
