"""On a terminal, a command that can do harm first shows whom it would affect, and asks. A script is never asked."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.output import print_json, print_line, print_note
from turnwell.previews import risk_of_api_call

if TYPE_CHECKING:
    from turnwell.sdk.connection import Connection

# Keys in the click context's `meta`. Only the commands that can do harm set them.
_YES = "turnwell.yes"
_DRY_RUN = "turnwell.dry_run"

_HARMFUL_COMMANDS = {
    "department": ["create", "set", "delete"],
    "project": ["create", "set", "delete"],
    "pool": ["create", "set", "delete"],
    "policy": ["set"],
    "quota-request": ["approve"],
    "loan": ["create", "end"],
    "temporary-quota": ["create", "end"],
    "what-if": ["apply"],
    "role": ["grant", "revoke", "set", "delete"],
    "token": ["revoke"],
    "person": ["deactivate", "reset-sign-in", "end-access", "hand-over", "stop", "delete"],
    "service-account": ["delete"],
    "provider": ["set", "delete"],
    "access": ["set"],
}


def add_options(main: click.Group) -> None:
    """Gives `--dry-run` and `--yes` to every command that can do harm."""
    for group_name, command_names in _HARMFUL_COMMANDS.items():
        group = main.commands[group_name]
        assert isinstance(group, click.Group)
        for name in command_names:
            group.commands[name].params += [
                _meta_flag(["--dry-run"], _DRY_RUN, "Show whom the change would affect, and change nothing."),
                _meta_flag(["-y", "--yes"], _YES, "Do not ask first, even if this stops work or takes access away."),
            ]


def _meta_flag(names: list[str], key: str, help_text: str) -> click.Option:
    def store(context: click.Context, parameter: click.Parameter, value: bool) -> None:
        context.meta[key] = value

    return click.Option(names, is_flag=True, default=False, callback=store, expose_value=False, help=help_text)


def can_ask() -> bool:
    """Whether a person is there to answer. Some CI systems give their scripts a terminal that nobody reads."""
    return sys.stdin.isatty() and sys.stdout.isatty() and not os.environ.get("CI") and not _is_in_a_script()


def _is_in_a_script() -> bool:
    """A shell makes a typed command the terminal's foreground group. A script keeps that role for itself."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) != os.getpid()
    except (AttributeError, OSError):  # Windows, or a terminal without job control.
        return False


def confirm_or_abort() -> None:
    if not click.confirm("Make the change?", err=True):
        raise click.ClickException("Nothing was changed.")


def preview_harmful_calls(connection: Connection, context: click.Context) -> None:
    """Has the connection preview its changes, if this command is a dry run or should ask first."""
    should_ask = context.meta.get(_YES) is False and can_ask()
    if context.meta.get(_DRY_RUN) or should_ask:
        connection.before_call = partial(_preview_call, connection, context)


def _preview_call(
    connection: Connection, context: click.Context, method: str, path: str, body: object, query: Mapping[str, Any]
) -> None:
    is_dry_run = context.meta[_DRY_RUN]
    if method == "GET" or "dry_run" in query or not (is_dry_run or risk_of_api_call(method, path)):
        return
    preview = connection.call(method, path, body, **query, dry_run=True)
    if is_dry_run:
        if context.params.get("as_json"):
            print_json(preview)
        else:
            for effect in preview["effects"]:
                print_line(effect["detail"])
            print_line("Dry run: nothing was changed." if preview["effects"] else "Dry run: this would hit nobody.")
        context.exit()
    if preview["is_harmful"]:
        for effect in preview["effects"]:
            print_note(effect["detail"])
        confirm_or_abort()
