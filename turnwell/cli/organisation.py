import json
from typing import Any

import click

from turnwell.cli.files import FILE, read_file
from turnwell.cli.output import json_option, print_json, print_table, say
from turnwell.connection import Connection
from turnwell.quantities import counted


@click.command()
@click.option("-f", "--file", "path", type=FILE, required=True, help="The site file; - is standard input.")
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@json_option
def apply(path: str, dry_run: bool, as_json: bool) -> None:
    """Create or change what a site file describes."""
    document = read_file(path)
    result = Connection.configured().call("POST", "site/", document, dry_run=dry_run)
    if as_json:
        print_json(result)
        return
    for change in result["changes"]:
        noun, _, verb = change["action"].partition(".")
        details = ", ".join(_described(key, change) for key in change["old"] | change["new"])
        say(f"{verb} {noun} {change['target']}" + (f": {details}" if details else ""))
    for warning in result["warnings"]:
        say(f"Warning: {warning}", aside=True)
    changes = counted(len(result["changes"]), "change")
    say("No changes." if not result["changes"] else f"Dry run: {changes} not made." if dry_run else f"Made {changes}.")


def _described(key: str, change: Any) -> str:
    values = [side[key] for side in (change["old"], change["new"]) if key in side]
    return f"{key} " + " -> ".join(each if each and isinstance(each, str) else json.dumps(each) for each in values)


@click.command()
@json_option
def quota(as_json: bool) -> None:
    """Show quotas, and what is used and queued."""
    portal = Connection.configured()
    pools = list(portal.each("usage/"))
    if as_json:
        print_json(pools)
        return
    if not pools:
        say("There is no pool that you can use yet.", aside=True)
    columns = "guaranteed", "limit", "share", "used", "borrowed", "over", "queued", "lent"
    for pool in pools:
        in_use = f"{pool['used']} of {counted(pool['capacity'], pool['unit'])} in use"
        in_use += f", {pool['busy']:.1f} really busy of {pool['measured']} measured" if pool["measured"] else ""
        say(f"{pool['pool']}: {in_use}. {pool['trouble']}".strip())
        rows = (["  " * (row["depth"] + 1) + row["name"], *(row[key] for key in columns)] for row in pool["branches"])
        print_table(["", *(column.upper() for column in columns)], rows)
        _say_remarks(pool["branches"])
        click.echo()
    for budget in portal.each("budgets/"):
        say(budget["detail"])


def _say_remarks(branches: list[Any]) -> None:
    def remark(lead: str, field: str, rows: list[Any]) -> None:
        if rows:
            say(f"{lead}: " + ", ".join(f"{row['name']} {row[field]}" for row in rows) + ".")

    shrunk = [row for row in branches if row["in_effect"] < row["guaranteed"] + row["on_loan"]]
    remark("With loans, guarantees are", "in_effect", [row for row in branches if row["on_loan"]])
    remark("The pool is too small for all its guarantees. For now they are", "in_effect", shrunk)
    remark("Used by unmanaged pods", "unmanaged", [row for row in branches if row["unmanaged"]])
    remark("Borrowed of late, on average", "borrowed_of_late", [row for row in branches if row["borrowed_of_late"]])


COMMANDS = [apply, quota]
