from typing import Any

import click

from turnwell.cli.options import given, where_options
from turnwell.cli.output import json_option, local_time, place_of, print_json, print_rows, say
from turnwell.cli.portal import client


@click.group("temporary-quota")
def temporary_quota() -> None:
    """Guarantee more GPUs for a time."""


@temporary_quota.command()
@where_options
@click.option("--pool", required=True)
@click.option("--gpus", required=True, help="How many to add to the guarantee.")
@click.option("--ends", "ends_at", required=True, help="A date or a time, in UTC unless it says otherwise.")
@click.option("--reason")
@json_option
def create(as_json: bool, **entry: str | None) -> None:
    """Give them to a project or a department."""
    _report(client().temporary_quotas.create(**given(entry)), as_json)


@temporary_quota.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """List them, the newest first."""
    columns = {
        "ID": "id",
        "FOR": place_of,
        "POOL": "pool",
        "GPUS": "gpus",
        "STATE": "state",
        "END": lambda row: local_time(row["ends_at"]),
        "WHY": "reason",
    }
    print_rows(client().temporary_quotas.list(), columns, as_json, "There is no temporary quota.")


@temporary_quota.command()
@click.argument("key", metavar="ID", type=click.IntRange(1))
@json_option
def end(key: int, as_json: bool) -> None:
    """End one now, with whatever was given out of it."""
    _report(client().temporary_quotas.end(str(key)), as_json)


def _report(row: Any, as_json: bool) -> None:
    if as_json:
        print_json(row)
    else:
        say(f"Temporary quota {row['id']} is {row['state']}.")
