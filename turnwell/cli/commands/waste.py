"""`turnwell waste` and `turnwell demand`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from zoneinfo import ZoneInfo

import click

from turnwell.cli.output import json_option, local_time, print_json, print_note, print_table
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import DemandReport, DemandRow, Waste, WasteReport, WasteRow

_Command = TypeVar("_Command", bound=Callable[..., Any])
_FIGURES = "idle", "preempted", "failed", "unused"
_WAITERS = "department", "project", "person", "workload"
_REPORT_OPTIONS = (
    click.option("--month", help="The month to report, such as 2027-03, in place of --since and --until."),
    click.option("--since", help="The date or time at which the period starts. Default: 30 days before its end."),
    click.option("--until", help="The first date or time that is left out. Default: tomorrow."),
    click.option("--time-zone", help="The time zone of the dates, such as Europe/Paris. Default: UTC."),
    click.option("--department", help="Count only this department, and all that is inside it."),
    click.option("--project", help="Count only this project."),
    click.option("--pool", help="Count only this pool."),
    click.option("--person", help="Count only the work of this account."),
    click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets."),
    json_option,
)


def _report_options(command: _Command) -> _Command:
    for option in reversed(_REPORT_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.option(
    "--by",
    type=click.Choice([*_WAITERS, "pool", "outcome"], case_sensitive=False),
    help="What each row sums. Default: project.",
)
@click.option(
    "--figure",
    type=click.Choice(_FIGURES, case_sensitive=False),
    help="The figure by which rows are ordered. Default: the sum of all four.",
)
@_report_options
def waste(as_csv: bool, as_json: bool, **query: str | None) -> None:
    """Report GPU-hours that were idle, lost to preemption or failure, or guaranteed and unused."""
    _require_one_format(as_csv, as_json)
    usage = get_client().usage
    if as_csv:
        click.echo(usage.waste_csv(**query).encode(), nl=False)
    elif as_json:
        print_json(usage.waste(**query))
    else:
        _print_waste(usage.waste(**query))


@click.command()
@click.option(
    "--by",
    type=click.Choice(_WAITERS, case_sensitive=False),
    help="List who waited, in place of the steps.",
)
@click.option(
    "--step",
    type=click.Choice(["day", "week", "month"], case_sensitive=False),
    help="Default: it follows the period's length.",
)
@_report_options
def demand(as_csv: bool, as_json: bool, **query: str | None) -> None:
    """Report the GPUs that ran and waited, against each pool's supply."""
    _require_one_format(as_csv, as_json)
    usage = get_client().usage
    if as_csv:
        text = usage.waits_csv(**query) if query["by"] else usage.demand_csv(**query)
        click.echo(text.encode(), nl=False)
        return
    report = usage.demand(**query)
    if as_json:
        print_json(report)
        return
    if query["by"]:
        _print_waits(report)
    else:
        _print_steps(report)
    if not report.known_since or report.known_since > report.edges[0]:
        print_note(f"Supply, guarantees and cancelled waits are {_on_record(report)}.")


def _require_one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")


def _print_waste(report: WasteReport) -> None:
    headings = [report.by.upper(), "HELD", *map(str.upper, _FIGURES), "LENT"]
    rows = [[_name_of(row), *_waste_cells(row)] for row in report.rows]
    rows.append(["Total", *_waste_cells(report.total)])
    amounts = [getattr(report.total, name) for name in _FIGURES]
    if any(amount.cost for amount in amounts):
        costs = [None if amount.cost is None else f"{amount.cost:,.2f}" for amount in amounts]
        rows.append([f"In {report.currency}", None, *costs, None])
    print_table(headings, rows)
    total = report.total
    if total.idle.unknown_hours:
        print_note(f"{total.idle.unknown_hours:,.1f} GPU-hours have no reading of activity, and are left out of IDLE.")
    unknown_losses = total.preempted.unknown_hours + total.failed.unknown_hours
    if unknown_losses:
        print_note(f"{unknown_losses:,.1f} GPU-hours were preempted or failed, with no record of their last save.")
    if not report.known_since or report.known_since > report.since:
        print_note(f"Guarantees are {_on_record(report)}.")


def _waste_cells(waste: Waste) -> list[str | None]:
    hours = [waste.held_hours, *(getattr(waste, name).gpu_hours for name in _FIGURES), waste.lent_hours]
    return list(map(_format_amount, hours))


def _print_steps(report: DemandReport) -> None:
    zone = ZoneInfo(report.time_zone)
    rows = [
        [pool.pool, f"{start.astimezone(zone):%Y-%m-%d}", *map(_format_amount, means)]
        for pool in report.pools
        for start, *means in zip(report.edges, pool.running, pool.waiting, pool.supply, pool.guaranteed, strict=False)
    ]
    if rows:
        print_table(["POOL", report.step.upper(), "RUNNING", "WAITING", "SUPPLY", "GUARANTEED"], rows)
    else:
        print_note("No GPU was offered or asked for in this period.")


def _print_waits(report: DemandReport) -> None:
    figures = "waiting_hours", "started_hours", "queued_hours", "abandoned_hours"
    rows = [[_name_of(row), *(_format_amount(getattr(row, name)) for name in figures)] for row in report.rows]
    if rows:
        print_table(
            [report.by.upper(), "GPU-HOURS WAITED", "THEN STARTED", "STILL QUEUED", "CANCELLED OR PAUSED"], rows
        )
    else:
        print_note("No wait is on record in this period.")


def _name_of(row: WasteRow | DemandRow) -> str:
    return f"{row.name} ({row.title})" if row.title else row.name


def _format_amount(amount: float | None) -> str | None:
    return None if amount is None else f"{amount:,.1f}"


def _on_record(report: WasteReport | DemandReport) -> str:
    return f"on record only since {local_time(report['known_since'])}" if report.known_since else "not on record yet"
