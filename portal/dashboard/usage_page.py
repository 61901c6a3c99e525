"""Usage and cost for a period: a chart, a table and its CSV."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.html import format_html_join

from core.http.pagination import numbered_page, parse_sort
from core.time_zones import browser_zone, known_zone
from experiments.views.charts import Scale
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Invalid
from workloads.accounting.reports.export import csv_response
from workloads.accounting.reports.periods import ReportSpec
from workloads.accounting.reports.report import Report, build_report

_SORTS = "name", "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"
_LABELS = 7  # under the chart


def usage_page(request: HttpRequest) -> HttpResponse:
    principal, query = principal_of(request), _query(request)
    scopes = Scope.objects.visible_to(principal).order_by("name")
    context: dict[str, Any] = {
        "query": query,
        "departments": _choices(scopes.departments(), query.get("department")),
        "projects": _choices(scopes.projects(), query.get("project")),
        "pools": _choices(Pool.objects.visible_to(principal).order_by("pk"), query.get("pool")),
        "groupings": ["department", "project", "person", "pool"],
        "shortcuts": list(_shortcuts(known_zone(query["time_zone"]) or "UTC")),
    }
    try:
        report = build_report(principal, ReportSpec.parse(query))
        column, is_falling = parse_sort(request, dict.fromkeys(_SORTS), "-gpu_hours")
    except Invalid as invalid:
        return render(request, "portal/usage.html", context | {"refusal": invalid}, status=400)
    rows = sorted(
        report.rows,
        key=lambda row: row.name.lower() if column == "name" else getattr(row.figures, column) or 0,
        reverse=is_falling,
    )
    shown = {name: f"{getattr(report.period, name):%Y-%m-%d}" for name in ("since", "until")}
    context |= numbered_page(request, rows) | {
        "query": query | shown,
        "report": report,
        "sees_corrections": principal.can_everywhere(Permission.VIEW),
        "sort": "-" * is_falling + column,
        "has_costs": bool(report.prices or report.total.cost or report.total.other_costs),
        "chart": _chart(report) if report.series else None,
    }
    return render(request, "portal/usage.html", context)


def usage_export(request: HttpRequest) -> HttpResponse:
    return csv_response(build_report(principal_of(request), ReportSpec.parse(_query(request)), over_time=False))


def _query(request: HttpRequest) -> dict[str, str]:
    zone = browser_zone(request)
    asked = {name: text for name in ReportSpec.model_fields if (text := request.GET.get(name, "").strip())}
    return {"time_zone": zone, "by": "project"} | asked


def _choices(rows: QuerySet[Any], chosen: str | None) -> list[str]:
    """With the chosen one, which may be something that the reader sees only in past usage."""
    names = list(rows.values_list("name", flat=True))
    return [*names, chosen] if chosen and chosen not in names else names


def _shortcuts(zone: str) -> Iterator[tuple[str, str, str]]:
    today = timezone.now().astimezone(ZoneInfo(zone)).date()
    end, month = today + timedelta(days=1), today.replace(day=1)
    for label, since, until in (
        ("7 days", end - timedelta(days=7), end),
        ("30 days", end - timedelta(days=30), end),
        ("This month", month, end),
        ("Last month", (month - timedelta(days=1)).replace(day=1), month),
        ("This year", month.replace(month=1), end),
    ):
        yield label, since.isoformat(), until.isoformat()


def _chart(report: Report) -> dict[str, Any]:
    """Stacked bars. Every place is a percentage of the plot, from its top left."""
    period, steps = report.period, list(zip(*(each.gpu_hours for each in report.series), strict=True))
    scale, width = Scale(0, max(map(sum, steps)) or 1), 100 / len(steps)
    spelling = "%b %Y" if period.step == "month" else "%-d %b"
    labels = [edge.astimezone(period.zone).strftime(spelling) for edge in period.edges[:-1]]
    legend = [
        (each.name or "All others", f"colour-{n}" if each.name else "faint") for n, each in enumerate(report.series)
    ]
    bars = []
    for index, step in enumerate(steps):
        top = 100.0
        for (name, style), hours in zip(legend, step, strict=True):
            top -= (height := scale.share(hours))
            places = (index + 0.12) * width, top, 0.76 * width, height
            if hours > 0:
                bars.append((style, *(f"{each:.3f}%" for each in places), f"{name}, {labels[index]}: {hours:,.1f}"))
    rect = '<rect class="{}" x="{}" y="{}" width="{}" height="{}"><title>{} GPU-hours</title></rect>'
    every = -(-len(steps) // _LABELS)
    return {
        "bars": format_html_join("", rect, bars),
        "up": scale.upright(),
        "across": [(f"{(n + 0.5) * width:.2f}", labels[n]) for n in range(0, len(steps), every)],
        "legend": legend,
    }
