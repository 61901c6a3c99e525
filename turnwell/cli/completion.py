"""Lets a shell complete ids and names, which are fetched from the portal."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

import click

from turnwell.cli.options import list_up_to
from turnwell.cli.output import printable
from turnwell.cli.portal import get_client
from turnwell.errors import Refusal

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

VARIABLE = "_TURNWELL_COMPLETE"  # The shell sets this when it asks for completions.

Completer = Callable[[], Iterable[tuple[str, str]]]  # Gives every candidate with a short description.


def _ids(collection: str) -> Iterable[tuple[str, str]]:
    return ((row.id, f"{row.state} {row.name}") for row in list_up_to(getattr(get_client(), collection), 50))


def _names(collection: str) -> Iterable[tuple[str, str]]:
    return ((row.name, row.get("title", "")) for row in list_up_to(getattr(get_client(), collection), 1000))


def _profiles() -> Iterable[tuple[str, str]]:
    from turnwell.sdk.logins import Profile

    return ((profile.name, profile.read().url) for profile in Profile.all())


_NOUNS = "project department pool cluster environment preset template provider role webhook credential secret"
# By the parameter's name. An argument that is called `name` goes by the name of its command's group instead.
_COMPLETERS: dict[str | None, Completer] = {
    **{noun: partial(_names, f"{noun}s") for noun in _NOUNS.split()},
    "workload_id": partial(_ids, "workloads"),
    "workload_ids": partial(_ids, "workloads"),
    "experiment_id": partial(_ids, "experiments"),
    "model_reference": partial(_names, "models"),
    "data": partial(_names, "data_sources"),
    "credentials": partial(_names, "credentials"),
    "profile": _profiles,
    "profile_name": _profiles,
}


def add_completers(group: click.Group) -> None:
    for command in group.commands.values():
        if isinstance(command, click.Group):
            add_completers(command)
        for parameter in command.params:
            names_own_resource = parameter.name == "name" and isinstance(parameter, click.Argument)
            completer = _COMPLETERS.get(group.name if names_own_resource else parameter.name)
            if completer:
                parameter.shell_complete = partial(_complete, completer)  # type: ignore[method-assign]


def _complete(completer: Completer, context: click.Context, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    try:
        with context.scope(cleanup=False):
            candidates = list(completer())
    except Refusal:
        return []
    return [
        CompletionItem(value, help=printable(description) or None)
        for value, description in candidates
        if value.lower().startswith(typed.lower())
    ]
