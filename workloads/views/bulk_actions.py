"""What can be done to many workloads at once, from their list."""

from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from tenants.views.bulk import BulkAction, handle_bulk_action, select_rows
from turnwell.wording import ERASED_WITH_WORK
from workloads.selectors.metrics import MAX_COMPARED
from workloads.selectors.workload_filters import WORKLOAD_FILTERS
from workloads.services import control, submission
from workloads.views.workloads import visible_workloads

BULK_ACTIONS = {
    "cancel": BulkAction(
        control.cancel, "cancelled", "Whatever has started is stopped. That cannot be undone.", takes_comment=True
    ),
    "pause": BulkAction(
        control.pause, "paused", "Whatever has started is stopped, and starts again when resumed.", takes_comment=True
    ),
    "resume": BulkAction(control.resume, "resumed", "They go back into the queue."),
    "retry": BulkAction(submission.retry, "submitted again", "Each is submitted again, as a new workload of yours."),
    "delete": BulkAction(
        control.delete,
        "deleted",
        f"Their {ERASED_WITH_WORK} go for good, and their home folders. Registered model versions stay.",
    ),
}


@require_POST
def bulk_action(request: HttpRequest) -> HttpResponse:
    rows = visible_workloads(request)
    if request.POST.get("action") != "compare":
        return handle_bulk_action(request, rows, WORKLOAD_FILTERS, BULK_ACTIONS, "workload")
    selection = select_rows(request, rows, WORKLOAD_FILTERS, limit=MAX_COMPARED)
    if selection.is_cut:
        messages.warning(request, f"Up to {MAX_COMPARED} workloads can be compared, so these are the newest.")
    query = {"workloads": ",".join(workload.key for workload in selection.rows), **_shown_metric(request)}
    return redirect(f"{reverse('comparison')}?{urlencode(query, safe=',')}")


def _shown_metric(request: HttpRequest) -> dict[str, str]:
    metric = QueryDict(request.POST.get("filters", "")).get("metric")
    return {"metric": metric} if metric else {}
