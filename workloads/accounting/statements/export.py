"""Writes a statement as CSV. Each section adds up to the section `total`, currency by currency."""

import csv
import io

from django.http import HttpResponse

from turnwell.documents import escape_csv_formula
from workloads.accounting.statements.lines import Line
from workloads.accounting.statements.statement import Statement

PARTIAL_NOTE = "This leaves out work that ran while the department was not under one of yours."
_HEADINGS = (
    *("department", "month", "time_zone", "status", "section", "name"),
    *("gpu_hours", "cpu_hours", "price", "cost", "currency", "note"),
)


def statement_file_name(statement: Statement) -> str:
    suffix = "-open" if statement.month.is_open else ""
    return f"statement-{statement.department.name}-{statement.month.name}{suffix}.csv"


def statement_csv(statement: Statement) -> str:
    month = statement.month
    on_every_line = {
        "department": statement.department.name,
        "month": month.name,
        "time_zone": month.period.zone.key,
        "status": "open" if month.is_open else "closed",
    }
    rows = [_row("total", line) for line in statement.totals]
    rows += [_row(breakdown.by, line) for breakdown in statement.breakdowns for line in breakdown.lines]
    for correction in statement.corrections:
        sentences = correction.detail, correction.effect, "The amounts include this.", correction.reason
        note = " ".join(filter(None, sentences))
        rows.append({"section": "correction", "name": f"{correction.created_at:%Y-%m-%d}", "note": note})
    if statement.is_partial:
        rows.append({"section": "note", "note": PARTIAL_NOTE})
    text = io.StringIO()
    writer = csv.DictWriter(text, _HEADINGS)
    writer.writeheader()
    writer.writerows(on_every_line | row for row in rows)
    return text.getvalue()


def statement_response(statement: Statement) -> HttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{statement_file_name(statement)}"'}
    return HttpResponse(statement_csv(statement), content_type="text/csv; charset=utf-8", headers=headers)


def _row(section: str, line: Line) -> dict[str, str]:
    return {
        "section": section,
        "name": escape_csv_formula(line.name or ""),
        "gpu_hours": str(line.printed.gpu_hours),
        "cpu_hours": str(line.printed.cpu_hours),
        "price": "" if line.price is None else f"{line.price:.10g}",
        "cost": str(line.printed.cost) if line.currency else "",
        "currency": line.currency or "",
        "note": "" if line.currency else "unpriced",
    }
