"""The site file: applying one, and writing one."""

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import click

from turnwell.cli import confirming
from turnwell.cli.files import FILE, output_option, read_mapping, write_out
from turnwell.cli.output import json_option, print_json, printable, say, warn
from turnwell.cli.portal import client
from turnwell.quantities import format_count

_MARKS = {"create": "+", "grant": "+", "delete": "-", "revoke": "-"}
_SCOPED = "environment", "preset", "template", "data-source", "webhook"  # the others' names say where they are
_ROLE_CHANGES = "role.grant", "role.revoke", "role.set-until"
_COLOURS = {"+": "green", "-": "red", "~": "yellow"}


@click.command()
@click.option("-f", "--file", "path", type=FILE, required=True, help="The site file; - is standard input.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even if it stops work or takes access away.")
@json_option
def apply(path: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Create or change what a site file describes."""
    document = read_mapping(path)
    site = client().site
    was_shown = False
    if not (dry_run or yes or as_json or path == "-") and confirming.can_ask():
        preview = site.apply(document, dry_run=True)
        if preview.is_harmful:
            _show(preview)
            confirming.ask()
            was_shown = True
    result = site.apply(document, dry_run=dry_run)
    if as_json:
        print_json(result)
        return
    if not (was_shown and result["changes"] == preview["changes"]):
        _show(result)
    changes = format_count(len(result.changes), "change")
    say("No changes." if not result.changes else f"Dry run: {changes} not made." if dry_run else f"Made {changes}.")


def _show(applied: Any) -> None:
    for change in applied["changes"]:
        for line in [_heading(change), *_difference(change["old"], change["new"])]:
            click.secho(printable(line), fg=_COLOURS[line[0]])
    warn(applied.warnings)


def _heading(change: Any) -> str:
    noun, _, verb = change["action"].partition(".")
    heading = f"{_MARKS.get(verb, '~')} {verb} {noun} {change['target']}"
    if noun not in _SCOPED and change["action"] not in _ROLE_CHANGES:
        return heading
    is_site_wide = not (change["project"] or change["department"])
    return f"{heading} on the whole site" if is_site_wide else f"{heading} in {change['scope']}"


def _difference(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        before = old.get(key)
        after = new.get(key)
        if key == "env" and list in (type(before), type(after)):
            yield from _variables(before or [], after or [], f"{prefix}env.")
        elif isinstance(before, dict) and isinstance(after, dict):
            yield from _difference(before, after, f"{prefix}{key}.")
        elif key in old and key in new and before == after:
            if not prefix:
                yield f"~     {key}: {_shown(after)}"
        else:
            for mark, side in ("-", old), ("+", new):
                if key in side:
                    yield f"{mark}     {prefix}{key}: {_shown(side[key])}"


def _variables(before: Collection[str], after: Collection[str], prefix: str) -> Iterator[str]:
    """The portal gives only the names of the variables that change, since their values may be keys."""
    for name in sorted({*before, *after}):
        if name in before and name in after:
            yield f"~     {prefix}{name}: another value"
        else:
            yield f"{'-' if name in before else '+'}     {prefix}{name}"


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
