"""Any route of the API, and completion for shells."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

from turnwell.cli.fields import as_mapping
from turnwell.cli.files import FILE, read_file
from turnwell.cli.options import first
from turnwell.cli.output import print_json, printable
from turnwell.cli.portal import client, connection_of
from turnwell.cli.repeats import split_pairs, unique_pairs
from turnwell.errors import Refusal

VARIABLE = "_TURNWELL_COMPLETE"

Choices = Callable[[], Iterable[tuple[str, str]]]  # each with a word about it


@click.command()
@click.argument(
    "method", metavar="METHOD", type=click.Choice(["GET", "POST", "PUT", "PATCH", "DELETE"], case_sensitive=False)
)
@click.argument("route")
@click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
@click.option("-f", "--file", "path", type=FILE, help="The body, as JSON or YAML; - is standard input.")
def api(method: str, route: str, fields: tuple[str, ...], path: str | None) -> None:
    """Call any route of the API.

    Fields are the query of a GET or a DELETE, and else the body. A route can also end in ?NAME=VALUE.

    \b
        turnwell api GET workloads/ state=queued
        turnwell api PATCH presets/cpu/ cpu=4
    """
    from urllib.parse import parse_qsl

    from turnwell.sdk.client import route_of

    if fields and path:
        raise click.UsageError("Give fields or a file, not both.")
    route, _, rest = route.partition("?")
    pairs, body = parse_qsl(rest), None
    if method in ("GET", "DELETE"):
        pairs += split_pairs(fields)
    else:
        body = read_file(path, typed=True) if path else as_mapping(fields) or None
    query = unique_pairs(pairs, "FIELD=VALUE")
    with connection_of(client()).open(method, route_of(route), body, query) as response:
        if not response.headers.get("Content-Type", "").partition(";")[0].endswith("json"):
            sys.stdout.buffer.writelines(response.iter_bytes())
        elif response.read():
            print_json(response.json())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script by which a shell completes commands.

    \b
        eval "$(turnwell completion bash)"     # in ~/.bashrc
        eval "$(turnwell completion zsh)"      # in ~/.zshrc, after compinit
        turnwell completion fish | source      # in ~/.config/fish/config.fish
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(context.find_root().command, {}, "turnwell", VARIABLE).source())


def _ids(collection: str) -> Choices:
    return lambda: ((row.id, f"{row.state} {row.name}") for row in first(getattr(client(), collection), 50))


def _names(collection: str) -> Choices:
    return lambda: ((row.name, row.get("title", "")) for row in first(getattr(client(), collection), 1000))


def _profiles() -> Iterable[tuple[str, str]]:
    from turnwell.logins import Profile

    return ((each.name, each.read().url) for each in Profile.all())


_NOUNS = "project department pool cluster environment preset template provider role webhook credential secret"
_CHOICES = {noun: _names(f"{noun}s") for noun in _NOUNS.split()} | {
    "workload_id": _ids("workloads"),
    "experiment key": _ids("experiments"),
    "main key": _ids("workloads"),
    "artifact key": _ids("workloads"),
    "model reference": _names("models"),
    "data": _names("data_sources"),
    "credentials": _names("credentials"),
    "profile": _profiles,
    "profile_name": _profiles,
}


def complete_from_portal(group: click.Group) -> None:
    """Lets the shell offer ids and names, for every parameter that takes one."""
    for command in group.commands.values():
        if isinstance(command, click.Group):
            complete_from_portal(command)
        for parameter in command.params:
            is_its_name = parameter.name == "name" and isinstance(parameter, click.Argument)
            key = group.name if is_its_name else parameter.name
            if choices := _CHOICES.get(f"{group.name} {key}") or _CHOICES.get(key or ""):
                parameter.shell_complete = _offering(choices)  # type: ignore[method-assign]


def _offering(choices: Choices) -> Any:
    from click.shell_completion import CompletionItem

    def offer(context: click.Context, typed: str) -> list[CompletionItem]:
        try:
            with context.scope(cleanup=False):
                found = [(value, about) for value, about in choices() if value.lower().startswith(typed.lower())]
        except Refusal:
            return []
        return [CompletionItem(value, help=printable(about) or None) for value, about in found]

    return offer


COMMANDS = [api, completion]
