from typing import Any

import click

from turnwell.cli.options import given, where_options
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say, warn
from turnwell.cli.portal import client


@click.group("quota-request")
def quota_request() -> None:
    """Ask for more quota, and decide such requests."""


@quota_request.command("create")
@where_options
@click.option("--pool", required=True)
@click.option("--more", required=True, help="How many GPUs to add to the guarantee.")
@click.option("--justification", required=True)
@click.option("--until", help="The date on which they go back.")
@json_option
def create(as_json: bool, **entry: str | None) -> None:
    """Ask the level above for more."""
    _report(client().quota_requests.create(**given(entry)), as_json)


@quota_request.command("list")
@json_option
def list_requests(as_json: bool) -> None:
    """List requests, the newest first."""
    columns = {
        "ID": "id",
        "FOR": lambda row: row["project"] or row["department"],
        "POOL": "pool",
        "MORE": "more",
        "UNTIL": lambda row: local_time(row["until"]),
        "STATE": "state",
        "WHY": "justification",
    }
    print_rows(client().quota_requests.list(), columns, as_json, "There are no requests for quota.")


def _action(name: str) -> None:
    @quota_request.command(name, help=f"{name.capitalize()} a request.")
    @click.argument("request_id", metavar="ID", type=click.IntRange(1))
    @click.option("-m", "--comment", default="", hidden=name == "cancel")
    @json_option
    def act(request_id: int, comment: str, as_json: bool) -> None:
        decide = getattr(client().quota_requests, name)
        _report(decide(request_id) if name == "cancel" else decide(request_id, comment), as_json)


for _name in "approve", "reject", "cancel":
    _action(_name)


def _report(request: Any, as_json: bool) -> None:
    if as_json:
        print_json(request)
    else:
        say(f"Request {request['id']} is {request['state']}.")
        if request["deciders"]:
            say(f"{' or '.join(request['deciders'][:8])} can decide it until {local_time(request['expires_at'])}.")
        warn(request["warnings"])


COMMANDS = [quota_request]
