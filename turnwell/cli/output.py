import json
import re
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from turnwell.cli.tables import laid_out

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def printable(text: object) -> str:
    """Other people's text must not steer the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text))


def say(text: str, *, aside: bool = False) -> None:
    click.echo(printable(text), err=aside)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"Warning: {warning}", aside=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=lambda record: record.to_dict()))


def print_facts(record: Any, as_json: bool) -> None:
    """As YAML, without what is empty."""
    from turnwell.documents import write_document

    if as_json:
        print_json(record)
    else:
        facts = record.to_dict().items()
        say(write_document({name: value for name, value in facts if value not in (None, "", [], {})}).rstrip("\n"))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In a pipe, a row stays on one line."""
    cells = [
        [" ".join(printable("-" if cell is None else cell).splitlines()).expandtabs(1) for cell in row] for row in rows
    ]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    head, *body = laid_out([headings, *cells], width)
    if any(headings):
        click.secho(head, bold=True)
    click.echo("\n".join(body), nl=bool(body))


def print_rows(rows: Iterable[Any], columns: Mapping[str, Any], as_json: bool, if_none: str) -> None:
    """A column is a key of the rows, or a function of a row."""
    listed = list(rows)
    if as_json:
        print_json(listed)
    elif not listed:
        say(if_none, aside=True)
    else:
        print_table(
            list(columns), ([pick(row) if callable(pick) else row[pick] for pick in columns.values()] for row in listed)
        )


def place_of(row: Any) -> str:
    """Where something with a scope belongs."""
    return "personal" if row.get("personal") else row["project"] or row["department"] or "site"


def local_time(stamp: str | None) -> str | None:
    return f"{datetime.fromisoformat(stamp).astimezone():%Y-%m-%d %H:%M:%S}" if stamp else None


def standing(subject: Any, *, estimate: bool = True) -> str:
    """The place in line of a workload or a dry run, if it has one."""
    if not (queue := subject.get("queue")):
        return ""
    place = f"Place {queue['place']} of {queue['of']} in line for {queue['pool']}."
    start = estimate and local_time(queue["estimated_start"])
    return f"{place} Estimated start: {start}, going by time limits." if start else place
