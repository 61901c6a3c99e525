"""Keeps a search for one or two characters from reading all of a large site. The index of names needs three."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest

from core.http.date_ranges import newest_first
from core.http.totals import ALWAYS_COUNTED
from tenants.auth.callers import principal_of
from tenants.views.list_filters import filter_rows
from workloads.selectors.workload_filters import WORKLOAD_FILTERS
from workloads.views.workloads import visible_workloads

MIN_INDEXED_LENGTH = 3
MAX_NAMES_READ = 2000


class RowsToSearch(NamedTuple):
    rows: QuerySet[Any]
    among_newest: int | None = None  # how many names were read, if older ones were not


def rows_to_search(request: HttpRequest, parameters: Mapping[str, Any]) -> RowsToSearch:
    """The rows to which the list applies its filters. An action on all that match must start from the same."""
    rows = visible_workloads(request)
    text = parameters.get("q", "").strip().upper()
    if not 0 < len(text) < MIN_INDEXED_LENGTH:
        return RowsToSearch(rows)
    other_filters = {name: parameters[name] for name in parameters if name != "q"}
    filtered = filter_rows(request, principal_of(request), rows, WORKLOAD_FILTERS, other_filters)
    newest = list(newest_first(filtered.rows, filtered.query).values_list("pk", "name")[: MAX_NAMES_READ + 1])
    ids = [pk for pk, name in newest[:MAX_NAMES_READ] if text in name.upper()]
    is_common = len(ids) > ALWAYS_COUNTED  # so that the list stops reading early by itself
    if is_common or len(newest) <= MAX_NAMES_READ:
        return RowsToSearch(rows)
    return RowsToSearch(rows.filter(pk__in=ids), among_newest=MAX_NAMES_READ)
