"""`turnwell prices`: the pools' prices over time, and corrections of what was charged."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from turnwell.cli.confirmation import can_ask, confirm_or_abort
from turnwell.cli.crud import settings_group
from turnwell.cli.options import TIME_FORMAT_HELP, given_options, numeric_id_argument
from turnwell.cli.output import (
    Columns,
    field_columns,
    json_option,
    print_json,
    print_line,
    print_note,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import Correction

prices = settings_group(
    "prices",
    "Set the currency, and each pool's price over time.",
    subject="the currency and the pools' prices",
    attribute="prices",
)


@prices.command()
@click.option("--pool", help="List only the prices of this pool.")
@json_option
def history(pool: str | None, as_json: bool) -> None:
    """List past, present and scheduled prices."""
    columns: Columns = {
        **field_columns("id", "pool"),
        "PRICE": lambda row: "none" if row.price is None else f"{row.price:.10g} {row.currency}",
        "FROM": time_column("starts_at"),
        "UNTIL": time_column("ends_at"),
    }
    rows = sorted(get_client().price_history.list(pool=pool, ordering="starts_at"), key=lambda row: row.pool)
    print_rows(rows, columns, as_json, if_empty="No price has been set.")


@prices.command()
@numeric_id_argument("price_id")
def cancel(price_id: str) -> None:
    """Cancel a scheduled price that has not started."""
    get_client().price_history.delete(price_id)
    print_line(f"Price {price_id} is cancelled.")


@prices.command()
@click.option("--pool", help="The pool whose price was wrong. Without one, the currency is corrected in all pools.")
@click.option("--replaces", metavar="ID", help="A price in the history, in place of --pool, --since and --until.")
@click.option(
    "--since", help=f"Correct work admitted from then on. {TIME_FORMAT_HELP} Default: the last change of price."
)
@click.option(
    "--until", help=f"Correct work admitted before then. {TIME_FORMAT_HELP} Default: now, with today's price."
)
@click.option("--price", help="The right price, or none to leave the hours unpriced.")
@click.option("--currency", help="The right currency. No amount is converted.")
@click.option("--reason", help="The reason, which is shown to whoever reads the changed totals.")
@click.option("--dry-run", is_flag=True, help="Show the totals that the correction would change, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="On a terminal, do not show the totals and ask first.")
@json_option
def correct(dry_run: bool, yes: bool, as_json: bool, **options: str | None) -> None:
    """Correct what past work was charged."""
    corrections = get_client().price_corrections
    fields = given_options(options)
    if fields.get("price", "").lower() == "none":
        fields["price"] = None
    if dry_run:
        _print_correction(corrections.dry_run(**fields), as_json)
        print_note("Dry run: nothing was changed.")
    elif can_ask() and not (yes or as_json):
        _print_correction(corrections.dry_run(**fields), as_json)
        confirm_or_abort()
        saved = corrections.create(**fields)
        print_line(f"Correction {saved.id} is saved.")
    else:
        saved = corrections.create(**fields)
        _print_correction(saved, as_json)
        print_note(f"Correction {saved.id} is saved.")


@prices.command("corrections")
@click.argument("correction_id", metavar="[ID]", type=click.IntRange(1), required=False)
@json_option
def list_corrections(correction_id: int | None, as_json: bool) -> None:
    """List the corrections, or show the totals that one of them changed."""
    corrections = get_client().price_corrections
    if correction_id:
        _print_correction(corrections.get(str(correction_id)), as_json)
        return
    columns: Columns = {
        "ID": "id",
        "MADE": time_column("created_at"),
        "BY": "creator",
        "WHAT": "detail",
        "WHY": "reason",
    }
    print_rows(corrections.list(), columns, as_json, if_empty="There are no corrections.")


def _print_correction(correction: Correction, as_json: bool) -> None:
    if as_json:
        print_json(correction)
        return
    print_line(correction.detail)
    columns: Columns = {
        **field_columns("month", "department", "project", "pool"),
        "HOURS": lambda total: f"{total.old_hours:,.1f}",
        "BEFORE": lambda total: _format_cost(total.old_cost, total.old_currency),
        "AFTER": lambda total: _format_cost(total.new_cost, total.new_currency),
    }
    print_rows(correction.totals, columns, if_empty="No total changes.")


def _format_cost(cost: float | None, currency: str) -> str:
    return "unpriced" if cost is None else f"{cost:,.2f} {currency}"
