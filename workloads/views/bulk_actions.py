"""Acts on the workloads that are ticked in their list, or compares them."""

from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from tenants.views.bulk import handle_bulk_action, select_rows
from workloads.selectors.metrics import MAX_COMPARED
from workloads.selectors.workload_filters import WORKLOAD_FILTERS
from workloads.services.bulk_actions import BULK_ACTIONS
from workloads.views.name_search import rows_to_search


@require_POST
def bulk_action(request: HttpRequest) -> HttpResponse:
    filters = QueryDict(request.POST.get("filters", ""))
    rows = rows_to_search(request, filters if "matching" in request.POST else {}).rows
    if request.POST.get("action") != "compare":
        return handle_bulk_action(request, rows, WORKLOAD_FILTERS, BULK_ACTIONS, "workload")
    selection = select_rows(request, rows, WORKLOAD_FILTERS, limit=MAX_COMPARED)
    if selection.is_cut:
        messages.warning(request, f"Up to {MAX_COMPARED} workloads can be compared, so these are the newest.")
    query = {"workloads": ",".join(workload.key for workload in selection.rows)}
    if filters.get("metric"):
        query["metric"] = str(filters["metric"])
    return redirect(f"{reverse('comparison')}?{urlencode(query, safe=',')}")
