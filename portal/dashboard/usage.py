"""Usage and cost for a period: a chart, a table and its CSV."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.safestring import SafeString

from core.charts import BarSeries, render_bar_chart
from core.http.pagination import PAGE_SIZE, numbered_page, parse_sort
from core.time_zones import browser_zone
from portal.dashboard.report_filters import filter_context, shared_query, step_labels
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from turnwell.errors import Invalid
from turnwell.label_selectors import join_selectors, split_selectors
from workloads.accounting.reports.dimensions import COLUMNS, LABEL_PREFIX, MAX_DIMENSIONS, label_key_of
from workloads.accounting.reports.export import export_report
from workloads.accounting.reports.periods import ReportSpec
from workloads.accounting.reports.report import Report, ReportQuery
from workloads.accounting.reports.rows import ReportRow
from workloads.accounting.statements.access import departments_with_statements

_DIMENSION_FIELDS = 3  # in the form, unless the address names more
_MAX_LABEL_TABS = 3
_SORT_COLUMNS = dict.fromkeys(
    ["name", "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"]
)


class TableRow(NamedTuple):
    row: ReportRow
    inside: str  # the query of the report that looks inside the row, where it has one dimension
    workloads: str  # that of the report of its workloads


def usage_report(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    query = _report_query(request)
    context: dict[str, Any] = {
        **filter_context(principal, query),
        "has_statements": departments_with_statements(principal).exists(),
    }
    try:
        spec = ReportSpec.parse(query)
        if "workload" in spec.by.split(","):
            spec = spec.model_copy(update={"limit": PAGE_SIZE})
        report_query = ReportQuery(principal, spec)
        report = report_query.report()
        column, is_descending = parse_sort(request, _SORT_COLUMNS, "-gpu_hours")
    except Invalid as invalid:
        context |= _grouping_choices(query["by"], label_keys=[])
        return render(request, "portal/usage.html", context | {"refusal": invalid}, status=400)
    if report_query.is_by_workload:
        context["rows"] = report.rows
    else:
        rows = sorted(report.rows, key=lambda row: _sort_key(row, column), reverse=is_descending)
        context |= numbered_page(request, rows)
        context["sort"] = f"-{column}" if is_descending else column
    context |= _grouping_choices(report.by, report_query.label_keys())
    context |= {
        "query": query | {"since": f"{report.period.since:%Y-%m-%d}", "until": f"{report.period.until:%Y-%m-%d}"},
        "report": report,
        "shared_query": shared_query(query),
        "headings": [label_key_of(dimension) or dimension.capitalize() for dimension in report.dimensions],
        "table": [_table_row(query, report.dimensions, row) for row in context["rows"]],
        "is_by_workload": report_query.is_by_workload,
        "sees_corrections": principal.can_everywhere(Permission.VIEW),
        "has_costs": bool(report.prices or report.total.cost or report.total.other_costs),
        "chart": _render_chart(report) if report.series else None,
    }
    return render(request, "portal/usage.html", context)


def export_usage(request: HttpRequest) -> HttpResponseBase:
    return export_report(request, ReportQuery(principal_of(request), ReportSpec.parse(_report_query(request))))


def _report_query(request: HttpRequest) -> dict[str, str]:
    """The form has a field `by` for each dimension."""
    query = {"time_zone": browser_zone(request)}
    for name in ReportSpec.model_fields:
        value = request.GET.get(name, "").strip()
        if value and name != "limit":
            query[name] = value
    return query | {"by": ",".join(filter(None, map(str.strip, request.GET.getlist("by")))) or "project"}


def _grouping_choices(by: str, label_keys: Sequence[str]) -> dict[str, list[str]]:
    chosen = by.split(",")[: MAX_DIMENSIONS + 1]
    labels = [LABEL_PREFIX + key for key in label_keys]
    return {
        "groupings": [*COLUMNS, *labels[:_MAX_LABEL_TABS]],
        "dimensions": list(dict.fromkeys([*COLUMNS, *labels, *chosen])),
        "chosen_dimensions": chosen + [""] * (_DIMENSION_FIELDS - len(chosen)),
    }


def _table_row(query: dict[str, str], dimensions: Sequence[str], row: ReportRow) -> TableRow:
    narrowed = {name: value for name, value in query.items() if name != "cursor"}
    for dimension, cell in zip(dimensions, row.cells, strict=True):
        label_key = label_key_of(dimension)
        if label_key:
            selectors = [*split_selectors(narrowed.get("label", "")), f"{label_key}={cell.value or ''}"]
            narrowed["label"] = join_selectors(dict.fromkeys(selectors).keys())
        elif cell.is_part:
            narrowed["department_row"] = cell.name
        else:
            narrowed[dimension] = cell.name
            if dimension == "department":
                narrowed.pop("department_row", None)
    inside = "project"
    if "project" in narrowed:
        inside = "workload" if "person" in narrowed else "person"
    return TableRow(row, urlencode(narrowed | {"by": inside}), urlencode(narrowed | {"by": "workload"}))


def _sort_key(row: ReportRow, column: str) -> str | float:
    if column == "name":
        return row.name.lower()
    return getattr(row.figures, column) or 0


def _render_chart(report: Report) -> SafeString:
    period = report.period
    bars = [
        BarSeries(series.name or "All others", f"colour-{index}" if series.name else "faint", series.gpu_hours)
        for index, series in enumerate(report.series)
    ]
    description = f"GPU-hours a {period.step}, by {report.by}. The table below has the totals."
    return render_bar_chart(bars, step_labels(period), unit="GPU-hours", description=description)
