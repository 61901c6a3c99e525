import csv

from django.http import HttpResponse

from turnwell.documents import escape_csv_formula
from workloads.accounting.reports.report import Report


def csv_response(report: Report) -> HttpResponse:
    """One line for each row and none for the total, so that a spreadsheet's sums are right."""
    since, until = report.period.since, report.period.until
    name = f"usage-by-{report.by}-{since:%Y-%m-%d}-{until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    writer = csv.writer(response)
    figures = "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"
    writer.writerow([report.by, "since", "until", *figures, "currency", "unpriced_hours", "other_costs"])
    for row in report.rows:
        cells = {figure: _cell(getattr(row.figures, figure)) for figure in figures}
        if row.figures.is_unpriced:
            cells["cost"] = ""
        other_costs = "; ".join(f"{currency} {_cell(cost)}" for currency, cost in row.figures.other_costs.items())
        period = since.isoformat(), until.isoformat()
        unpriced = _cell(row.figures.unpriced_hours)
        writer.writerow(
            [escape_csv_formula(row.name), *period, *cells.values(), report.currency, unpriced, other_costs]
        )
    return response


def _cell(value: object) -> object:
    return f"{value:.6f}".rstrip("0").rstrip(".") if isinstance(value, float) else value


as_csv = csv_response  # MOVED
