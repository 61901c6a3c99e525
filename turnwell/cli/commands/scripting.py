"""Commands for scripts and shells: calling any route of the API, and setting up completion."""

import sys

import click

from turnwell.cli.completion import VARIABLE
from turnwell.cli.fields import parse_fields
from turnwell.cli.files import FILE, read_file
from turnwell.cli.output import print_json
from turnwell.cli.portal import connection_of, get_client
from turnwell.cli.repeated_options import split_pairs, unique_pairs


@click.command()
@click.argument(
    "method", metavar="METHOD", type=click.Choice(["GET", "POST", "PUT", "PATCH", "DELETE"], case_sensitive=False)
)
@click.argument("route")
@click.argument("fields", nargs=-1, metavar="[FIELD=VALUE]...")
@click.option("-f", "--file", "path", type=FILE, help="A JSON or YAML file with the body, or - for standard input.")
def api(method: str, route: str, fields: tuple[str, ...], path: str | None) -> None:
    """Call any route of the API.

    ROUTE is relative to /api/v1/, and can end in ?NAME=VALUE. The fields are the query of a GET or a DELETE, and the
    body of any other METHOD.

    \b
        turnwell api GET workloads/ state=queued
        turnwell api PATCH presets/cpu/ cpu=4
    """
    from urllib.parse import parse_qsl

    if fields and path:
        raise click.UsageError("Give fields or a file, not both.")
    route, _, query_string = route.partition("?")
    query_pairs = parse_qsl(query_string)
    body = None
    if method in ("GET", "DELETE"):
        query_pairs += split_pairs(fields)
    elif path:
        body = read_file(path, typed=True)
    elif fields:
        body = parse_fields(fields)
    query = unique_pairs(query_pairs, "FIELD=VALUE")
    connection = connection_of(get_client())
    from turnwell.sdk.client import normalize_route

    with connection.stream(method, normalize_route(route), body, query) as response:
        content_type = response.headers.get("Content-Type", "").partition(";")[0]
        if not content_type.endswith("json"):
            sys.stdout.buffer.writelines(response.iter_bytes())
        elif response.read():
            print_json(response.json())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script for completion in your shell.

    It completes commands and options, and also ids and names from the portal.

    \b
        eval "$(turnwell completion bash)"     # in ~/.bashrc
        eval "$(turnwell completion zsh)"      # in ~/.zshrc, after compinit
        turnwell completion fish | source      # in ~/.config/fish/config.fish
    """
    from click.shell_completion import get_completion_class

    completion_class = get_completion_class(shell)
    assert completion_class
    click.echo(completion_class(context.find_root().command, {}, "turnwell", VARIABLE).source())
