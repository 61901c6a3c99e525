"""`turnwell audit`: the audit log."""

import sys

import click

from turnwell.cli.options import limit_option, list_up_to, scope_options
from turnwell.cli.output import Columns, json_option, print_rows
from turnwell.cli.portal import connection_of, get_client


@click.command()
@scope_options("Show only the entries of this {}.")
@click.option("-q", "--search", "q", help="Text to find in an entry's actor, address, action, target or values.")
@click.option("--actor", help="Show only what this account did. A part of its name is enough.")
@click.option(
    "--action", help="Show only one action: role.grant, role for all of that kind, or a verb such as approve."
)
@click.option("--target", help="Text to find in the id or the name of what was acted on.")
@click.option("--address", help="Show only what came from this IP address. A part of it is enough.")
@click.option("--since", help="Show only the entries from this date or time on.")
@click.option("--until", help="Show only the entries before this date or time.")
@click.option("--time-zone", help="The time zone of --since, --until and the rows, such as Europe/Paris. Default: UTC.")
@limit_option
@click.option("--csv", "as_csv", is_flag=True, help="Print all the entries that match as CSV, the oldest first.")
@json_option
def audit(limit: int, as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Show the audit log, the newest entry first."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    portal = get_client()
    if as_csv:
        with connection_of(portal).stream("GET", "audit/export/", None, filters) as response:
            sys.stdout.buffer.writelines(response.iter_bytes())
        return
    columns: Columns = {
        f"TIME ({filters['time_zone'] or 'UTC'})": lambda entry: f"{entry.at:%Y-%m-%d %H:%M:%S}",
        "WHO": "actor",
        "FROM": "address",
        "ACTION": lambda entry: entry.action if entry.times == 1 else f"{entry.action} x{entry.times}",
        "ON": lambda entry: (
            entry.target if entry.target == entry.target_name else f"{entry.target} ({entry.target_name})"
        ),
    }
    print_rows(
        list_up_to(portal.audit, limit, **filters), columns, as_json, if_empty="No entry of the audit log matches."
    )
