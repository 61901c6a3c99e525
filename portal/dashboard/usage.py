"""Usage and cost for a period: a chart, a table and its CSV."""

from datetime import timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.safestring import SafeString

from core.charts import BarSeries, render_bar_chart
from core.http.pagination import numbered_page, parse_sort
from core.time_zones import browser_zone, known_zone
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Invalid
from workloads.accounting.reports.export import csv_response
from workloads.accounting.reports.periods import ReportSpec
from workloads.accounting.reports.report import Report, ReportRow, build_report

_SORT_COLUMNS = dict.fromkeys(
    ["name", "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"]
)


class PeriodShortcut(NamedTuple):
    label: str
    since: str  # an ISO date, as the form's fields hold it
    until: str


def usage_report(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    query = _report_query(request)
    scopes = Scope.objects.visible_to(principal).order_by("name")
    context: dict[str, Any] = {
        "query": query,
        "departments": _filter_choices(scopes.departments(), query.get("department")),
        "projects": _filter_choices(scopes.projects(), query.get("project")),
        "pools": _filter_choices(Pool.objects.visible_to(principal).order_by("pk"), query.get("pool")),
        "groupings": ["department", "project", "person", "pool"],
        "shortcuts": _period_shortcuts(known_zone(query["time_zone"]) or "UTC"),
    }
    try:
        report = build_report(principal, ReportSpec.parse(query))
        column, is_descending = parse_sort(request, _SORT_COLUMNS, "-gpu_hours")
    except Invalid as invalid:
        return render(request, "portal/usage.html", context | {"refusal": invalid}, status=400)
    rows = sorted(report.rows, key=lambda row: _sort_key(row, column), reverse=is_descending)
    context |= numbered_page(request, rows)
    context |= {
        "query": query | {"since": f"{report.period.since:%Y-%m-%d}", "until": f"{report.period.until:%Y-%m-%d}"},
        "report": report,
        "sees_corrections": principal.can_everywhere(Permission.VIEW),
        "sort": f"-{column}" if is_descending else column,
        "has_costs": bool(report.prices or report.total.cost or report.total.other_costs),
        "chart": _render_chart(report) if report.series else None,
    }
    return render(request, "portal/usage.html", context)


def export_usage(request: HttpRequest) -> HttpResponse:
    report = build_report(principal_of(request), ReportSpec.parse(_report_query(request)), over_time=False)
    return csv_response(report)


def _report_query(request: HttpRequest) -> dict[str, str]:
    query = {"time_zone": browser_zone(request), "by": "project"}
    for name in ReportSpec.model_fields:
        value = request.GET.get(name, "").strip()
        if value:
            query[name] = value
    return query


def _filter_choices(rows: QuerySet[Scope] | QuerySet[Pool], selected: str | None) -> list[str]:
    """Always includes the selected name, which the reader may be able to see only in past usage."""
    names = list(rows.values_list("name", flat=True))
    if selected and selected not in names:
        names.append(selected)
    return names


def _period_shortcuts(time_zone: str) -> list[PeriodShortcut]:
    today = timezone.now().astimezone(ZoneInfo(time_zone)).date()
    tomorrow = today + timedelta(days=1)
    this_month = today.replace(day=1)
    last_month = (this_month - timedelta(days=1)).replace(day=1)
    periods = (
        ("7 days", tomorrow - timedelta(days=7), tomorrow),
        ("30 days", tomorrow - timedelta(days=30), tomorrow),
        ("This month", this_month, tomorrow),
        ("Last month", last_month, this_month),
        ("This year", this_month.replace(month=1), tomorrow),
    )
    return [PeriodShortcut(label, since.isoformat(), until.isoformat()) for label, since, until in periods]


def _sort_key(row: ReportRow, column: str) -> str | float:
    if column == "name":
        return row.name.lower()
    return getattr(row.figures, column) or 0


def _render_chart(report: Report) -> SafeString:
    period = report.period
    date_format = "%b %Y" if period.step == "month" else "%-d %b"
    labels = [edge.astimezone(period.zone).strftime(date_format) for edge in period.edges[:-1]]
    bars = [
        BarSeries(series.name or "All others", f"colour-{index}" if series.name else "faint", series.gpu_hours)
        for index, series in enumerate(report.series)
    ]
    description = f"GPU-hours a {period.step}, by {report.by}. The table below has the totals."
    return render_bar_chart(bars, labels, unit="GPU-hours", description=description)
