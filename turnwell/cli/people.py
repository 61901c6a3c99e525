from typing import Any

import click

from turnwell.cli.access import given
from turnwell.cli.output import json_option, print_rows, say
from turnwell.connection import Connection, path_to

_COLUMNS = {"ITEM": "id", "NAME": "name", "DETAIL": "detail"}
_items_argument = click.argument("items", nargs=-1, metavar="[ITEM]...")


@click.group()
def person() -> None:
    """Manage a person's access, and what they leave behind."""


def _switch(name: str, summary: str) -> None:
    @person.command(name, help=summary)
    @click.argument("email")
    def switch(email: str) -> None:
        changed = Connection.configured().call("PATCH", path_to("people", email), {"active": name == "activate"})
        say(f"{changed['name']} is {name}d.")


_switch("deactivate", "End all of a person's access at once.")
_switch("activate", "Let a person sign in again, with the roles that they had.")


@person.command("run-as")
@click.argument("email")
@click.option("--uid")
@click.option("--gid")
@click.option("--groups", help="Further GIDs, with commas between.")
def run_as(email: str, **ids: str | None) -> None:
    """Say as whom their workloads and file browser run. With no option, that is cleared."""
    changed = Connection.configured().call("PATCH", path_to("people", email), {"run_as": given(ids)})
    say(f"{changed['name']} is saved. It holds from each workload's next attempt.")


@person.command()
@click.argument("email")
@json_option
def belongings(email: str, as_json: bool) -> None:
    """List all that is theirs, to hand over or stop."""
    print_rows(
        Connection.configured().each(path_to("people", email, "belongings")), _COLUMNS, as_json, "Nothing is theirs."
    )


@person.command("hand-over")
@click.argument("email")
@_items_argument
@click.option("--to", required=True, metavar="EMAIL")
@json_option
def hand_over(email: str, items: tuple[str, ...], to: str, as_json: bool) -> None:
    """Give their things to somebody else. Without items: all but roles and tokens."""
    _act(email, "hand-over", {"items": items or None, "to": to}, as_json)


@person.command()
@click.argument("email")
@_items_argument
@click.option("--all", "everything", is_flag=True, help="All but roles and home folders.")
@json_option
def stop(email: str, items: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Cancel, delete or revoke their things."""
    if bool(items) == everything:
        raise click.UsageError("Name items from `turnwell person belongings`, or give --all.")
    _act(email, "stop", {"items": items or None}, as_json)


def _act(email: str, action: str, body: dict[str, Any], as_json: bool) -> None:
    done = Connection.configured().call("POST", path_to("people", email, action), body)["results"]
    print_rows(done, {action.upper(): "id", "NAME": "name"}, as_json, "There was nothing to do.")


COMMANDS = [person]
