import sys
from datetime import datetime

import click

from turnwell.cli.options import first, limit_option, where_options
from turnwell.cli.output import json_option, print_rows
from turnwell.cli.portal import client, connection_of


@click.command()
@where_options
@click.option("-q", "--search", "q", help="Text in who did it, from where, what they did, or to what.")
@click.option("--actor", help="An account's name, or a part of one.")
@click.option("--action", help="Such as role.grant; role for all of that kind; or a verb, like approve.")
@click.option("--target", help="Text in its id or its name.")
@click.option("--address", help="An IP address, or a part of one.")
@click.option("--since", help="A date or a time.")
@click.option("--until")
@click.option("--time-zone", help="Of --since, --until and the rows, such as Europe/Paris. Default: UTC.")
@limit_option
@click.option("--csv", "as_csv", is_flag=True, help="Export all that matches, the oldest first.")
@json_option
def audit(limit: int, as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Show the audit log, the newest first."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    portal = client()
    if as_csv:
        with connection_of(portal).open("GET", "audit/export/", None, filters) as response:
            sys.stdout.buffer.writelines(response.iter_bytes())
        return
    columns = {
        f"TIME ({filters['time_zone'] or 'UTC'})": lambda row: f"{datetime.fromisoformat(row['at']):%Y-%m-%d %H:%M:%S}",
        "WHO": "actor",
        "FROM": "address",
        "ACTION": lambda row: row.action if row.times == 1 else f"{row.action} x{row.times}",
        "ON": lambda row: row.target if row.target == row.target_name else f"{row.target} ({row.target_name})",
    }
    print_rows(first(portal.audit, limit, **filters), columns, as_json, "Nothing matches.")
