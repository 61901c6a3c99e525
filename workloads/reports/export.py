import csv

from django.http import HttpResponse

from turnwell.documents import inert
from workloads.reports.report import Report


def as_csv(report: Report) -> HttpResponse:
    """One line for each row and none for the total, so that a spreadsheet's sums are right."""
    since, until = report.period.since, report.period.until
    name = f"usage-by-{report.by}-{since:%Y-%m-%d}-{until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    writer = csv.writer(response)
    figures = "gpu_hours", "cpu_hours", "busy", "cost", "attempts", "mean_wait", "longest_wait", "preemptions"
    writer.writerow([report.by, "since", "until", *figures, "currency"])
    for row in report.rows:
        values = (getattr(row.figures, each) for each in figures)
        cells = (f"{each:.6f}".rstrip("0").rstrip(".") if isinstance(each, float) else each for each in values)
        writer.writerow([inert(row.name), since.isoformat(), until.isoformat(), *cells, report.currency])
    return response
