"""Writes a usage report as CSV."""

import csv

from django.http import HttpResponse

from turnwell.documents import escape_csv_formula
from workloads.accounting.reports.report import Report

_FIGURES = "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"


def csv_response(report: Report) -> HttpResponse:
    """There is one line for each row and none for the total, so that a spreadsheet's sums are right."""
    since = report.period.since
    until = report.period.until
    file_name = f"usage-by-{report.by}-{since:%Y-%m-%d}-{until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    writer = csv.writer(response)
    writer.writerow([report.by, "since", "until", *_FIGURES, "currency", "unpriced_hours", "other_costs"])
    period = since.isoformat(), until.isoformat()
    for row in report.rows:
        figures = row.figures
        cells = {name: format_cell(getattr(figures, name)) for name in _FIGURES}
        if figures.is_unpriced:
            cells["cost"] = ""
        unpriced = format_cell(figures.unpriced_hours)
        others = "; ".join(f"{currency} {format_cell(cost)}" for currency, cost in figures.other_costs.items())
        writer.writerow([escape_csv_formula(row.name), *period, *cells.values(), report.currency, unpriced, others])
    return response


def format_cell(value: object) -> object:
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value
