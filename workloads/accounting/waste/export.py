"""Writes reports of waste and demand as CSV. What is not known is an empty cell, and there is no line for the total."""

import csv
from collections.abc import Iterable, Sequence
from itertools import pairwise

from django.http import HttpResponse

from turnwell.documents import escape_csv_formula
from workloads.accounting.reports.export import format_cell
from workloads.accounting.reports.periods import Period
from workloads.accounting.waste.demand import DemandReport
from workloads.accounting.waste.report import FIGURES, Amount, WasteReport
from workloads.accounting.waste.rows import Subject


def waste_csv(report: WasteReport) -> HttpResponse:
    period = report.period
    amounts = [f"{figure}_{field}" for figure in FIGURES for field in Amount._fields]
    headings = [*Subject._fields, "since", "until", "held_hours", *amounts, "lent_hours", "currency"]
    dates = period.since.isoformat(), period.until.isoformat()
    lines = (
        [
            *subject,
            *dates,
            waste.held_hours,
            *(value for amount in waste.amounts.values() for value in amount),
            waste.lent_hours,
            report.currency,
        ]
        for subject, waste in report.rows
    )
    return _response(f"waste-by-{report.by}", period, headings, lines)


def demand_csv(report: DemandReport) -> HttpResponse:
    """A line for each pool and step, with mean GPUs."""
    period = report.period
    series = "running", "waiting", "supply", "max_supply", "guaranteed"
    steps = list(pairwise(edge.astimezone(period.zone).isoformat() for edge in period.edges))
    lines = (
        [demand.pool.name, *steps[index], *(getattr(demand, name)[index] for name in series)]
        for demand in report.pools
        for index in range(len(demand.running))
    )
    return _response("demand", period, ["pool", "since", "until", *(f"{name}_gpus" for name in series)], lines)


def waits_csv(report: DemandReport) -> HttpResponse:
    period = report.period
    figures = "waiting_hours", "started_hours", "queued_hours", "abandoned_hours"
    dates = period.since.isoformat(), period.until.isoformat()
    lines = ([*row.subject, *dates, *(getattr(row, name) for name in figures)] for row in report.rows)
    return _response(f"waits-by-{report.by}", period, [*Subject._fields, "since", "until", *figures], lines)


def _response(name: str, period: Period, headings: Sequence[str], lines: Iterable[Sequence[object]]) -> HttpResponse:
    file_name = f"{name}-{period.since:%Y-%m-%d}-{period.until:%Y-%m-%d}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    response = HttpResponse(content_type="text/csv; charset=utf-8", headers=headers)
    writer = csv.writer(response)
    writer.writerow(headings)
    for line in lines:
        writer.writerow(escape_csv_formula(cell) if isinstance(cell, str) else format_cell(cell) for cell in line)
    return response
