"""The commands of `turnwell prices` for the history and for corrections."""

from typing import Any

import click

from turnwell.cli.confirming import ask, can_ask
from turnwell.cli.options import given
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say
from turnwell.cli.portal import client

_WHEN = "A date or a time, in UTC unless it says otherwise."


@click.command()
@click.option("--pool", help="Only this one's.")
@json_option
def history(pool: str | None, as_json: bool) -> None:
    """List past, present and scheduled prices."""
    columns = {
        "ID": "id",
        "POOL": "pool",
        "PRICE": lambda row: "none" if row["price"] is None else f"{row['price']:.10g} {row['currency']}",
        "FROM": lambda row: local_time(row["starts_at"]),
        "UNTIL": lambda row: local_time(row["ends_at"]),
    }
    rows = sorted(client().price_history.list(pool=pool, ordering="starts_at"), key=lambda row: row["pool"])
    print_rows(rows, columns, as_json, "No price has been set.")


@click.command()
@click.argument("key", metavar="ID", type=click.IntRange(1))
def cancel(key: int) -> None:
    """Cancel a price that has not started."""
    client().price_history.delete(str(key))
    say(f"Price {key} is cancelled.")


@click.command()
@click.option("--pool", help="Whose price was wrong.")
@click.option("--replaces", metavar="ID", help="A price of the history, in place of --pool, --since and --until.")
@click.option("--since", help=f"{_WHEN} Default: the last change of price.")
@click.option("--until", help=f"{_WHEN} Default: up to now, with today's price.")
@click.option("--price", help="The right price, or none.")
@click.option("--currency", help="The right currency. It converts nothing.")
@click.option("--reason")
@click.option("--dry-run", is_flag=True, help="Show the totals that it would change, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
@json_option
def correct(dry_run: bool, yes: bool, as_json: bool, **entry: str | None) -> None:
    """Correct what past work was charged."""
    corrections = client().price_corrections
    body = given(entry)
    if str(entry["price"]).lower() == "none" and "price" in body:
        body["price"] = None
    if dry_run:
        _show(corrections.dry_run(**body), as_json)
        say("Dry run: nothing was changed.", aside=True)
    elif can_ask() and not (yes or as_json):
        _show(corrections.dry_run(**body), as_json)
        ask()
        say(f"Correction {corrections.create(**body)['id']} is saved.")
    else:
        saved = corrections.create(**body)
        _show(saved, as_json)
        say(f"Correction {saved['id']} is saved.", aside=True)


@click.command()
@click.argument("key", metavar="[ID]", type=click.IntRange(1), required=False)
@json_option
def corrections(key: int | None, as_json: bool) -> None:
    """List corrections, or show the totals that one changed."""
    if key:
        _show(client().price_corrections.get(str(key)), as_json)
        return
    columns = {
        "ID": "id",
        "MADE": lambda row: local_time(row["created_at"]),
        "BY": "creator",
        "WHAT": "detail",
        "WHY": "reason",
    }
    print_rows(client().price_corrections.list(), columns, as_json, "There are no corrections.")


def _show(correction: Any, as_json: bool) -> None:
    if as_json:
        print_json(correction)
        return
    say(correction["detail"])
    columns = {
        "MONTH": "month",
        "DEPARTMENT": "department",
        "PROJECT": "project",
        "POOL": "pool",
        "HOURS": lambda total: f"{total['old_hours']:,.1f}",
        "BEFORE": lambda total: _money(total["old_cost"], total["old_currency"]),
        "AFTER": lambda total: _money(total["new_cost"], total["new_currency"]),
    }
    print_rows(correction["totals"], columns, False, "No total changes.")


def _money(cost: float | None, currency: str) -> str:
    return "unpriced" if cost is None else f"{cost:,.2f} {currency}"


COMMANDS = [history, cancel, correct, corrections]
