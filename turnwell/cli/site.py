"""The site file: applying one, and writing one."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from turnwell.cli.files import FILE, output_option, read_mapping, write_out
from turnwell.cli.output import json_option, print_json, printable, say, warn
from turnwell.cli.portal import client
from turnwell.quantities import counted

_MARKS = {"create": "+", "grant": "+", "delete": "-", "revoke": "-"}
_COLOURS = {"+": "green", "-": "red", "~": "yellow"}


@click.command()
@click.option("-f", "--file", "path", type=FILE, required=True, help="The site file; - is standard input.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@json_option
def apply(path: str, dry_run: bool, as_json: bool) -> None:
    """Create or change what a site file describes."""
    document = read_mapping(path)
    result = client().site.apply(document, dry_run=dry_run)
    if as_json:
        print_json(result)
        return
    for change in result["changes"]:
        for line in _difference(change):
            click.secho(printable(line), fg=_COLOURS[line[0]])
    warn(result.warnings)
    changes = counted(len(result.changes), "change")
    say("No changes." if not result.changes else f"Dry run: {changes} not made." if dry_run else f"Made {changes}.")


def _difference(change: Any) -> Iterator[str]:
    noun, _, verb = change["action"].partition(".")
    yield f"{_MARKS.get(verb, '~')} {verb} {noun} {change['target']}"
    old, new = change["old"], change["new"]
    for key in old | new:
        if key in old and key in new and old[key] == new[key]:  # the portal does not repeat variables' values
            yield f"~     {key}: other values"
            continue
        for mark, side in ("-", old), ("+", new):
            if key in side:
                yield f"{mark}     {key}: {_shown(side[key])}"


def _shown(value: object) -> str:
    return value if value and isinstance(value, str) and "\n" not in value else json.dumps(value, ensure_ascii=False)


@click.command()
@output_option
@click.option("--full", is_flag=True, help="Also the fields that are at their default, so that applying resets them.")
@json_option
def export(output: Path | None, full: bool, as_json: bool) -> None:
    """Write a site file of all that you administer.

    Applying it changes nothing. It holds secrets only by name.
    """
    from turnwell.documents import write_document

    portal = client()
    site = portal.site.export(full=full)
    heading = f"# yaml-language-server: $schema={portal.url}/api/v1/schemas/site.json\n"
    write_out(json.dumps(site, indent=2) + "\n" if as_json else heading + write_document(site), output)


@click.command()
@click.argument("kind", type=click.Choice(["site", "workload", "experiment"], case_sensitive=False))
@output_option
def schema(kind: str, output: Path | None) -> None:
    """Print a file's JSON Schema, for an editor."""
    write_out(json.dumps(client().call("GET", f"schemas/{kind}.json"), indent=2) + "\n", output)


COMMANDS = [apply, export, schema]
