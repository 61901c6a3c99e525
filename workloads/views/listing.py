"""The list of workloads, and what can be done to many of them at once."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from core.http.pagination import NAME_SORT, sorted_page
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.views.bulk import BulkAction, handle_bulk_action
from turnwell.wording import ERASED_WITH_WORK
from workloads.models.relations import prefetch_relations
from workloads.models.workloads import TOTAL_GPUS, WorkloadKind
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.workload_filters import WORKLOAD_FILTERS
from workloads.services import control, submission
from workloads.specs.states import STATE_CHOICES, UNFINISHED
from workloads.views.workloads import visible_workloads

MAX_SORTED_MATCHES = 1000
# The list can be sorted only in orders that an index serves.
_SORTS: dict[str, list[Any]] = NAME_SORT | {"state": ["state", "-pk"], "gpus": [TOTAL_GPUS.asc()]}
_BULK_ACTIONS = {
    "cancel": BulkAction(control.cancel, "cancelled", "Whatever has started is stopped. That cannot be undone."),
    "pause": BulkAction(control.pause, "paused", "Whatever has started is stopped, and starts again when resumed."),
    "resume": BulkAction(control.resume, "resumed", "They go back into the queue."),
    "retry": BulkAction(submission.retry, "submitted again", "Each is submitted again, as a new workload of yours."),
    "delete": BulkAction(
        control.delete,
        "deleted",
        f"Their {ERASED_WITH_WORK} go for good, and their home folders. Registered model versions stay.",
    ),
}


def workload_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    query = {name: value for name, value in request.GET.items() if value and name in WORKLOAD_FILTERS.filters}
    rows = WORKLOAD_FILTERS.filter_queryset(visible_workloads(request), query, principal)
    sorted_among = None
    if "q" in query and request.GET.get("sort", "") not in ("", "-created"):
        # Reading in a column's order, the database might pass most of a million rows before it found a match.
        newest_ids = list(rows.order_by("-pk").values_list("pk", flat=True)[:MAX_SORTED_MATCHES])
        rows = visible_workloads(request).filter(pk__in=newest_ids)
        if len(newest_ids) == MAX_SORTED_MATCHES:
            sorted_among = MAX_SORTED_MATCHES
    page = sorted_page(request, rows, _SORTS)
    prefetch_relations(page["rows"])
    requesters = {query["requester"]: query["requester"]} if "requester" in query else {}
    requesters[principal.name] = "Mine"
    may_act = principal.can_somewhere(Permission.SUBMIT) or principal.can_somewhere(Permission.MANAGE_WORKLOADS)
    context = {
        **page,
        "sorted_among": sorted_among,
        "standings": QueuePositions(),
        "query": query,
        "states": [(UNFINISHED, "Not ended"), *STATE_CHOICES],
        "kinds": WorkloadKind.choices,
        "requesters": requesters.items(),
        "projects": Scope.objects.visible_to(principal).projects().order_by("name").values_list("name", flat=True),
        "pools": Pool.objects.visible_to(principal).order_by("pk").values_list("name", flat=True),
        "bulk_actions": _BULK_ACTIONS if may_act else (),
    }
    return render(request, "workloads/list.html", context)


@require_POST
def bulk_action(request: HttpRequest) -> HttpResponse:
    return handle_bulk_action(request, visible_workloads(request), _BULK_ACTIONS, "workload")
