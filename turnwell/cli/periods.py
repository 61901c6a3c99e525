"""Maintenance windows and loans."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.options import given
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say
from turnwell.cli.portal import client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client

_WHEN = "A date or a time, in UTC unless it says otherwise"
_DATES = {
    "STATE": "state",
    "START": lambda row: local_time(row["starts_at"]),
    "END": lambda row: local_time(row["ends_at"]),
    "WHY": "reason",
}
_id_argument = click.argument("key", metavar="ID", type=click.IntRange(1))


def _period_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--reason")(json_option(command))
    command = click.option("--ends", "ends_at", help=f"{_WHEN}.")(command)
    return click.option("--starts", "starts_at", help=f"{_WHEN}. Default: now.")(command)


def _report(noun: str, period: Any, as_json: bool) -> None:
    if as_json:
        print_json(period)
    else:
        say(f"{noun} {period['id']} is {period['state']}.")


@click.command()
@json_option
def nodes(as_json: bool) -> None:
    """List nodes, with their pool and condition."""
    columns = {"NAME": "name", "POOL": "pool", "CONDITION": "condition"}
    rows = sorted(client().nodes.list(page_size=1000), key=lambda row: row["name"])
    print_rows(
        rows, columns | {"GPUS": lambda row: row["capacity"] and row["capacity"]["gpus"]}, as_json, "There are none."
    )


@click.group()
def maintenance() -> None:
    """Drain nodes or pause a pool, now or in a window."""


def _opening(name: str, summary: str) -> None:
    @maintenance.command(name, help=summary)
    @click.argument("nodes", nargs=-1, metavar="[NODE]...")
    @click.option("--pool", help="Without nodes, all of it.")
    @click.option("--dry-run", is_flag=True, help="Say what it would do, and do nothing.")
    @click.option("--wait", is_flag=True, help="Return once none of Turnwell's work is left there.")
    @_period_options
    def open_window(dry_run: bool, wait: bool, as_json: bool, **entry: Any) -> None:
        if not (entry["nodes"] or entry["pool"]):
            raise click.UsageError("Name some nodes, or give --pool.")
        portal, body = client(), given(entry) | {"drain": name == "drain"}
        impact = portal.maintenance.dry_run(**body)
        if dry_run or not as_json:
            _show_impact(impact, as_json)
        if not dry_run:
            _report("Window", window := portal.maintenance.create(**body), as_json)
            if wait:
                _await_emptiness(portal, window["id"])


_opening("drain", "Stop what runs there, queue it again, and start nothing.")
_opening("pause", "Start nothing there. What runs goes on.")


def _show_impact(impact: Any, as_json: bool) -> None:
    if as_json:
        print_json(impact)
        return
    for effect in impact["effects"]:
        say(effect)
    if impact["stops"]:
        columns = {"ID": "id", "NAME": "name", "PROJECT": "project", "OWNER": "requester", "GPUS": "gpus"}
        print_rows(impact["stops"], columns, False, "")


def _await_emptiness(portal: "Client", key: str) -> None:
    from turnwell.sdk.following import polled

    told = None
    for state, impact in polled(lambda: (portal.maintenance.get(key).state, portal.maintenance.impact(key))):
        left = len(impact["stops"]) + len(impact["goes_on"])
        if state in ("ended", "cancelled"):
            raise click.ClickException(f"The window is {state}, and was not seen to be empty.")
        if state == "active" and not left:
            say("None of Turnwell's work is left there.", aside=True)
            return
        if told != (told := f"Waiting for {format_count(left, 'workload') if state == 'active' else 'its start'}."):
            say(told, aside=True)


@maintenance.command("list")
@json_option
def list_windows(as_json: bool) -> None:
    """List windows, the newest first."""
    columns = {
        "ID": "id",
        "POOL": "pool",
        "NODES": lambda row: " ".join(row["nodes"]) or "all",
        "HOW": lambda row: "set aside" if row["automatic"] else "drain" if row["drain"] else "pause",
    }
    print_rows(client().maintenance.list(), columns | _DATES, as_json, "There are no windows.")


@maintenance.command("show")
@_id_argument
@json_option
def show_window(key: int, as_json: bool) -> None:
    """Say what a window does to the work that is there now."""
    _show_impact(client().maintenance.impact(str(key)), as_json)


@maintenance.command("end")
@_id_argument
@json_option
def end_window(key: int, as_json: bool) -> None:
    """Put its nodes back in use, or cancel a window that has not begun."""
    _report("Window", client().maintenance.end(str(key)), as_json)


@click.group()
def loan() -> None:
    """Lend guaranteed GPUs to a sibling, for a time."""


@loan.command("create")
@click.argument("lender")
@click.argument("borrower")
@click.option("--pool", required=True)
@click.option("--gpus", required=True)
@click.option("--kind", help="project or department, where the names could be either.")
@_period_options
def create_loan(as_json: bool, **entry: str | None) -> None:
    """Lend them. They go back at --ends."""
    if not entry["ends_at"]:
        raise click.UsageError("Give --ends, when they go back.")
    _report("Loan", client().loans.create(**given(entry)), as_json)


@loan.command("list")
@json_option
def list_loans(as_json: bool) -> None:
    """List loans, the newest first."""
    columns = {"ID": "id", "FROM": "lender", "TO": "borrower", "POOL": "pool", "GPUS": "gpus"}
    print_rows(client().loans.list(), columns | _DATES, as_json, "There are no loans.")


@loan.command("end")
@_id_argument
@json_option
def end_loan(key: int, as_json: bool) -> None:
    """Give them back now, or cancel a loan that has not begun."""
    _report("Loan", client().loans.end(str(key)), as_json)


COMMANDS = [nodes, maintenance, loan]
