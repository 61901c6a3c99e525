"""What commands print. Results go to standard output, and notes and warnings to standard error."""

from __future__ import annotations

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.tables import format_table

if TYPE_CHECKING:
    from turnwell.records import Record

# By its heading, each column's field of the rows, or a function that gives its cell for a row.
Columns = Mapping[str, str | Callable[[Any], object]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: object) -> str:
    """Replaces control characters, so that other people's text cannot steer the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text))


def print_line(text: str) -> None:
    click.echo(printable(text))


def print_note(text: str) -> None:
    click.echo(printable(text), err=True)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_note(f"Warning: {warning}")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda record: record.to_dict()))


def print_result(value: object, summary: str, as_json: bool) -> None:
    """Prints the whole value as JSON, or else its summary."""
    if as_json:
        print_json(value)
    else:
        print_line(summary)


def print_record(record: Record, as_json: bool) -> None:
    """Prints JSON, or else YAML without the empty fields."""
    from turnwell.documents import write_document

    if as_json:
        print_json(record)
    else:
        fields = {name: value for name, value in record.to_dict().items() if value not in (None, "", [], {})}
        print_line(write_document(fields).rstrip("\n"))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """On a terminal, long cells wrap. In a pipe, every row stays on one line."""
    cells = [[_format_cell(value) for value in row] for row in rows]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    header, *body = format_table([headings, *cells], width)
    if any(headings):
        click.secho(header, bold=True)
    if body:
        click.echo("\n".join(body))


def _format_cell(value: object) -> str:
    text = "-" if value is None else printable(value)
    return " ".join(text.splitlines()).expandtabs(1)


def print_rows(rows: Iterable[Any], columns: Columns, as_json: bool = False, *, if_empty: str = "") -> None:
    """Prints records, or dicts, as JSON or as a table."""

    def cells(row: Any) -> list[object]:
        return [column(row) if callable(column) else row[column] for column in columns.values()]

    rows = list(rows)
    if as_json:
        print_json(rows)
    elif rows:
        print_table(list(columns), map(cells, rows))
    elif if_empty:
        print_note(if_empty)


def field_columns(*fields: str) -> Columns:
    """Columns that show these fields as they are, under their own names."""
    return {field.upper(): field for field in fields}


def time_column(field: str) -> Callable[[Record], str | None]:
    return lambda row: local_time(row[field])


def local_time(timestamp: str | None) -> str | None:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}" if timestamp else None


def format_metric(value: float | str | None) -> str | None:
    return value if value is None or isinstance(value, str) else f"{value:.6g}"


def format_owner(row: Record) -> str:
    """To whom a resource belongs: a person, a project, a department or the site."""
    return "personal" if row.get("personal") else row["project"] or row["department"] or "site"


def format_queue_position(work: Record, *, with_estimate: bool = True) -> str:
    """The place in line of a workload or of a dry run. It is empty for one that is not queued."""
    queue = work.get("queue")
    if not queue:
        return ""
    position = f"Place {queue['place']} of {queue['of']} in line for {queue['pool']}."
    if with_estimate and queue["estimated_start"]:
        return f"{position} Estimated start: {local_time(queue['estimated_start'])}, going by time limits."
    return position
