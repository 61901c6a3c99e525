"""The list of workloads."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from core.http.date_ranges import is_dated, newest_first
from core.http.pagination import NAME_SORT, Sort, page_in_order, parse_sort, split_page
from core.http.totals import ALWAYS_COUNTED, Total, total_of
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.services.bulk_actions import MAX_BULK_ROWS
from tenants.views.list_filters import describe_unseen_scope, filter_rows, project_names
from workloads.models.relations import prefetch_relations
from workloads.models.workloads import TOTAL_GPUS, WorkloadKind
from workloads.scheduling.queue_positions import QueuePositions
from workloads.selectors.listing import latest_retries, queueing_times, split_by_queueing
from workloads.selectors.metrics import metric_store
from workloads.selectors.workload_filters import WORKLOAD_LIST_FILTERS
from workloads.services.bulk_actions import BULK_ACTIONS
from workloads.specs.states import STATE_CHOICES, UNFINISHED, State
from workloads.views.name_search import rows_to_search
from workloads.views.workloads import visible_workloads

MAX_SORTED_MATCHES = ALWAYS_COUNTED
# The list can be sorted only in orders that an index serves.
_SORTS: dict[str, list[Any]] = NAME_SORT | {"state": ["state", "-pk"], "gpus": [TOTAL_GPUS.asc()]}
_ALL_SORTS = dict.fromkeys(["created", *_SORTS, "waited", "metric"])
_NEWEST_FIRST = Sort("created", is_descending=True)


class _Matches(NamedTuple):
    rows: QuerySet[Any]
    total: Total
    is_cut: bool  # `rows` has only the newest `MAX_SORTED_MATCHES`


def workload_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    searched = rows_to_search(request, request.GET)
    filtered = filter_rows(request, principal, searched.rows, WORKLOAD_LIST_FILTERS, request.GET)
    query = filtered.query
    metric = "" if filtered.errors else query.get("metric", "")
    sort = parse_sort(request, _ALL_SORTS, str(_NEWEST_FIRST))
    if sort.column == "metric" and not metric:  # the form still sends this order after its metric has been cleared
        sort = _NEWEST_FIRST
    matches = _matches(request, filtered.rows, sort, query)
    page = _page(request, matches.rows, sort, query)
    rows = page["rows"]
    prefetch_relations(rows)
    ids = [workload.pk for workload in rows]
    may_act = principal.can_somewhere(Permission.SUBMIT) or principal.can_somewhere(Permission.MANAGE_WORKLOADS)
    context = {
        **page,
        "sort": str(sort),
        "list_total": matches.total,
        "query": query,
        "errors": filtered.errors,
        "time_zone": filtered.time_zone,
        "unseen": "" if rows or filtered.errors else describe_unseen_scope(principal, query),
        "searched_among": searched.among_newest,
        "sorted_among": MAX_SORTED_MATCHES if matches.is_cut else None,
        "standings": QueuePositions(),
        "queueing_times": queueing_times(rows),
        "retries": latest_retries(principal, rows),
        "shows_waits": query.get("state", "").lower() == State.QUEUED or sort.column == "waited",
        "shows_ends": query.get("dated_by", "").lower() == "ended",
        "metric": metric,
        "metric_values": metric_store().last_values(ids, metric) if metric else {},
        "metric_names": metric_store().names_of(ids),
        "states": [(UNFINISHED, "Not ended"), *STATE_CHOICES],
        "kinds": WorkloadKind.choices,
        "retried_choices": [("false", "Not retried"), ("true", "Retried")],
        "requesters": [(principal.name, "Mine")],
        "projects": project_names(principal),
        "pools": Pool.objects.visible_to(principal).order_by("pk").values_list("name", flat=True),
        "has_ticks": True,
        "bulk_actions": ["compare", *(BULK_ACTIONS if may_act else ())],
        "bulk_limit": MAX_BULK_ROWS,
    }
    return render(request, "workloads/list.html", context, status=filtered.status)


def _matches(request: HttpRequest, rows: QuerySet[Any], sort: Sort, query: Mapping[str, str]) -> _Matches:
    """Few matches are named by id. Reading in a column's order, the database might pass a million rows to find them."""
    newest_ids = list(newest_first(rows, query).values_list("pk", flat=True)[: ALWAYS_COUNTED + 1])
    total = total_of(rows, has_text_search="q" in query, counted=len(newest_ids))
    are_few = len(newest_ids) <= MAX_SORTED_MATCHES
    is_sorted_search = "q" in query and sort != _NEWEST_FIRST
    if are_few or is_sorted_search:
        rows = visible_workloads(request).filter(pk__in=newest_ids[:MAX_SORTED_MATCHES])
    elif total.exact and sort != _NEWEST_FIRST:
        rows = visible_workloads(request).filter(pk__in=list(rows.values_list("pk", flat=True)))
    return _Matches(rows, total, is_cut=is_sorted_search and not are_few)


def _page(request: HttpRequest, rows: QuerySet[Any], sort: Sort, query: Mapping[str, str]) -> dict[str, Any]:
    if sort.column == "waited":  # the longest wait began first
        return split_page(request, split_by_queueing(rows), is_descending=not sort.is_descending)
    if sort.column == "metric":
        split = metric_store().split_by_value(rows, query["metric"])
        return split_page(request, split, is_descending=sort.is_descending)
    return page_in_order(request, rows, sort, _SORTS | {"created": ["created_at"]} if is_dated(query) else _SORTS)
