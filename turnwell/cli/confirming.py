"""On a terminal, a command that can do harm first shows whom it hits, and asks. A script is not asked."""

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.output import print_json, say
from turnwell.previews import risk_of_api_call

if TYPE_CHECKING:
    from turnwell.sdk.connection import Connection

_YES = "turnwell.yes"  # in click's `meta`. These two are there only for the commands that can do harm
_DRY_RUN = "turnwell.dry_run"

_COMMANDS = {
    "department": "create set delete",
    "project": "create set delete",
    "pool": "create set delete",
    "policy": "set",
    "quota-request": "approve",
    "loan": "create end",
    "temporary-quota": "create end",
    "role": "grant revoke set delete",
    "token": "revoke",
    "person": "deactivate reset-sign-in end-access hand-over stop delete",
    "service-account": "delete",
    "provider": "set delete",
    "access": "set",
}


def add_options(main: click.Group) -> None:
    for noun, verbs in _COMMANDS.items():
        group = main.commands[noun]
        assert isinstance(group, click.Group)
        for verb in verbs.split():
            group.commands[verb].params += [
                _flag(["--dry-run"], _DRY_RUN, "Say whom it would hit, and change nothing."),
                _flag(["-y", "--yes"], _YES, "Do not ask first."),
            ]


def can_ask() -> bool:
    """Some CI systems give their scripts a terminal that nobody reads."""
    return sys.stdin.isatty() and sys.stdout.isatty() and not os.environ.get("CI") and not _is_in_a_script()


def _is_in_a_script() -> bool:
    """A shell gives the terminal to a command that was typed. A script keeps it, and its commands only share that."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) != os.getpid()
    except (AttributeError, OSError):  # Windows, or a terminal without job control
        return False


def ask() -> None:
    if not click.confirm("Make the change?", err=True):
        raise click.ClickException("Nothing was changed.")


def watch_calls(connection: "Connection", context: click.Context) -> None:
    if context.meta.get(_DRY_RUN) or (context.meta.get(_YES) is False and can_ask()):
        connection.before_call = partial(_preview, connection, context)


def _preview(
    connection: "Connection", context: click.Context, method: str, path: str, body: object, query: Mapping[str, Any]
) -> None:
    is_dry_run = context.meta[_DRY_RUN]
    if method == "GET" or "dry_run" in query or not (is_dry_run or risk_of_api_call(method, path)):
        return
    preview = connection.call(method, path, body, **query, dry_run=True)
    if is_dry_run and context.params.get("as_json"):
        print_json(preview)
    elif is_dry_run or preview["is_harmful"]:
        for effect in preview["effects"]:
            say(effect["detail"], aside=not is_dry_run)
        if is_dry_run:
            say("Dry run: nothing was changed." if preview["effects"] else "Dry run: this would hit nobody.")
        else:
            ask()
    if is_dry_run:
        context.exit()


def _flag(names: list[str], key: str, about: str) -> click.Option:
    def note(context: click.Context, parameter: click.Parameter, value: bool) -> None:
        context.meta[key] = value

    return click.Option(names, is_flag=True, default=False, callback=note, expose_value=False, help=about)
