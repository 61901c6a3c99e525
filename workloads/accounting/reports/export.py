"""Writes a usage report as CSV."""

import csv
import re
from collections.abc import Sequence

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from core.http.csv_exports import csv_response
from turnwell.documents import escape_csv_formula
from workloads.accounting.reports.report import ReportQuery
from workloads.accounting.reports.rows import ReportRow

_FIGURES = "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"


def export_report(request: HttpRequest, query: ReportQuery) -> HttpResponseBase:
    """There is one line for each row and none for the total, so that a spreadsheet's sums are right."""
    subject = re.sub(r"[^A-Za-z0-9_]+", "-", query.spec.by)[:100]
    file_name = f"usage-by-{subject}-{query.period.since:%Y-%m-%d}-{query.period.until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    headings = [*query.dimensions, "since", "until", *_FIGURES, "currency", "unpriced_hours", "other_costs"]
    batches = (_lines(query, rows) for rows in query.row_batches())
    if query.is_by_workload:
        return csv_response(request, [*headings, "workload_name"], batches, headers)
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    csv.writer(response).writerows([headings, *next(batches)])
    return response


def _lines(query: ReportQuery, rows: Sequence[ReportRow]) -> list[list[object]]:
    period = query.period.since.isoformat(), query.period.until.isoformat()
    lines = []
    for row in rows:
        figures = row.figures
        names = [escape_csv_formula(cell.value or "") for cell in row.cells]
        cells = {name: format_cell(getattr(figures, name)) for name in _FIGURES}
        if figures.is_unpriced:
            cells["cost"] = ""
        unpriced = format_cell(figures.unpriced_hours)
        others = "; ".join(f"{currency} {format_cell(cost)}" for currency, cost in figures.other_costs.items())
        line = [*names, *period, *cells.values(), query.currency, unpriced, others]
        if query.is_by_workload:
            line.append(escape_csv_formula(row.cells[query.dimensions.index("workload")].workload_name or ""))
        lines.append(line)
    return lines


def format_cell(value: object) -> object:
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
