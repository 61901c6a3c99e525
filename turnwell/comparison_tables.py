"""Lays the API's comparison out as a table, with a row for each workload. The portal's CSV and the CLI both use it."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from turnwell.documents import escape_csv_formula

Cell = str | float | None

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")


class Column(NamedTuple):
    name: str
    kind: str
    cells: list[Cell]


def comparison_columns(comparison: Mapping[str, Any], *, with_extremes: bool = False) -> list[Column]:
    """`with_extremes` adds both extremes of a metric for which there is no best. No two columns have the same name."""
    workloads = comparison["workloads"]
    columns = [Column(field, "", [workload[field] for workload in workloads]) for field in ("id", "name", "state")]
    # A spreadsheet would take an option's dashes for a formula.
    columns += [Column(row["name"].removeprefix("--"), row["kind"], row["values"]) for row in comparison["differences"]]
    for metric in comparison["metrics"]:
        extremes = ["lowest", "highest"] if with_extremes else []
        for field in "last", *(["best"] if metric["goal"] else extremes):
            name = metric["name"] if field == "last" else f"{metric['name']} ({field})"
            columns.append(Column(name, "metric", [result and result[field] for result in metric["values"]]))
    uses = Counter(column.name for column in columns)
    return [
        column._replace(name=f"{column.name} ({column.kind})") if column.kind and uses[column.name] > 1 else column
        for column in columns
    ]


def comparison_csv_rows(comparison: Mapping[str, Any]) -> list[list[Cell]]:
    """The headings, and then the rows."""
    columns = [[column.name, *column.cells] for column in comparison_columns(comparison, with_extremes=True)]
    return [list(map(_csv_cell, row)) for row in zip(*columns, strict=True)]


def _csv_cell(cell: Cell) -> Cell:
    is_text = isinstance(cell, str) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return escape_csv_formula(str(cell)) if is_text else cell
