"""The audit log's page, and its export."""

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.utils import timezone

from core.http.pagination import newest_first_page
from core.time_zones import browser_zone, known_zone
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import AuditEntry, Scope
from tenants.selectors.audit_search import AuditFilter, export_entries, parse_audit_filter, search_entries
from tenants.selectors.audit_targets import targets_of
from tenants.views.refusals import mark_fields
from turnwell.errors import Invalid


def audit_log(request: HttpRequest) -> HttpResponse:
    """The filter's dates and the entries' times are in one zone, which by default is the browser's."""
    principal = principal_of(request)
    parameters = _filter_parameters(request)
    refusal = ""
    try:
        entries = search_entries(principal, parse_audit_filter(principal, parameters))
    except Invalid as invalid:
        entries = AuditEntry.objects.none()
        mark_fields(request, invalid)
        refusal = invalid.without_paths
    page = newest_first_page(request, entries)
    targets = targets_of(principal, page["rows"])
    context = page | {
        "rows": [(entry, targets[entry.pk]) for entry in page["rows"]],
        "query": parameters,
        "is_filtered": parameters.keys() != {"time_zone"},
        "refusal": refusal,
        "departments": Scope.objects.allowing(principal, Permission.READ_AUDIT).departments().order_by("name"),
    }
    with timezone.override(known_zone(parameters["time_zone"]) or "UTC"):
        return render(request, "tenants/audit.html", context, status=400 if refusal else 200)


def audit_export(request: HttpRequest) -> StreamingHttpResponse:
    principal = principal_of(request)
    return export_entries(request, principal, parse_audit_filter(principal, _filter_parameters(request)))


def _filter_parameters(request: HttpRequest) -> dict[str, str]:
    typed = {name: request.GET.get(name, "").strip() for name in AuditFilter.model_fields}
    return {"time_zone": browser_zone(request)} | {name: text for name, text in typed.items() if text}
