"""`turnwell statement`: departments' monthly statements."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import json_option, local_time, print_json, print_line, print_note, print_table
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import Statement, StatementLine

_AMOUNT_HEADINGS = "GPU-HOURS", "CPU-HOURS", "COST"
_OPEN_NOTE = "This month is still open, so the amounts are not final."

_month_option = click.option("--month", help="The month, such as 2027-03. Default: the last that has closed.")
_zone_option = click.option("--time-zone", help="The time zone of the month, such as Europe/Paris. Default: UTC.")


@click.group()
def statement() -> None:
    """Read departments' monthly statements, or get them by email."""


@statement.command("list")
@_month_option
@_zone_option
@json_option
def list_statements(as_json: bool, **query: str | None) -> None:
    """List each department's totals for a month."""
    statements = list(get_client().statements.list(**query))
    rows = [[row.department, row.month, *_amounts(total)] for row in statements for total in row.totals]
    if as_json:
        print_json(statements)
    elif rows:
        print_table(["DEPARTMENT", "MONTH", *_AMOUNT_HEADINGS], rows)
        if statements[0].is_open:
            print_note(_OPEN_NOTE)
    elif statements:
        print_note(f"Nothing ran in {statements[0].month}.")
    else:
        print_note("You have a role in no department. `turnwell usage` reports on your projects.")


@statement.command()
@click.argument("department")
@_month_option
@_zone_option
@click.option("--label", metavar="KEY", help="Break it down by this label only, with all its values.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets.")
@json_option
def show(department: str, as_csv: bool, as_json: bool, **query: str | None) -> None:
    """Show a department's statement: by project, by pool and by label."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    statements = get_client().statements
    if as_csv:
        click.echo(statements.csv(department, **query).encode(), nl=False)
    elif as_json:
        print_json(statements.get(department, **query))
    else:
        _print_statement(statements.get(department, **query))


@statement.command()
@click.argument("department")
@_zone_option
def subscribe(department: str, time_zone: str | None) -> None:
    """Get a department's statement by email, whenever a month has closed."""
    subscription = get_client().statements.subscribe(department, time_zone=time_zone)
    print_line(f"You get the statement of {department} by email. The next is for {subscription.next_month}.")


@statement.command()
@click.argument("department")
def unsubscribe(department: str) -> None:
    """Stop the emails of a department's statement."""
    get_client().statements.unsubscribe(department)
    print_line(f"You no longer get the statement of {department} by email.")


def _print_statement(found: Statement) -> None:
    print_line(f"Statement of {found.department} for {found.month} ({found.time_zone})")
    if found.is_open:
        print_line(_OPEN_NOTE)
    if found.is_partial:
        print_line("This leaves out work that ran while the department was not under one of yours.")
    if not found.totals:
        print_line("Nothing ran in this month.")
    for breakdown in found.breakdowns if found.totals else ():
        rows = [[_name_of(line), *_amounts(line)] for line in breakdown.lines]
        totals = [["Total", *_amounts(total)] for total in found.totals]
        print_line("")
        print_table([breakdown.by.upper(), *_AMOUNT_HEADINGS], rows + totals)
    for correction in found.corrections:
        print_line(f"\nCorrected {local_time(correction['created_at'])}: {correction['detail']} {correction['effect']}")


def _name_of(line: StatementLine) -> str:
    name = line.name or "(none)"
    return name if line.price is None else f"{name} at {line.price:.10g}"


def _amounts(line: StatementLine) -> list[str]:
    gpu_hours, cpu_hours, cost = (f"{Decimal(line.printed[name]):,}" for name in ("gpu_hours", "cpu_hours", "cost"))
    return [gpu_hours, cpu_hours, f"{cost} {line.currency}" if line.currency else "unpriced"]
