"""Applies and exports site files, and prints the JSON Schemas of files."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli import confirmation
from turnwell.cli.files import FILE, output_file_option, read_mapping, write_file
from turnwell.cli.output import json_option, print_json, print_line, print_warnings, printable
from turnwell.cli.portal import get_client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell.records import Applied

_MARKS_BY_VERB = {"create": "+", "grant": "+", "delete": "-", "revoke": "-"}
_COLOURS_BY_MARK = {"+": "green", "-": "red", "~": "yellow"}
# The heading of these changes names their project or department. The names of other resources are unique on the site.
_OWNED_NOUNS = "environment", "preset", "template", "data-source", "webhook"
_ROLE_ACTIONS = "role.grant", "role.revoke", "role.set-until"


@click.command()
@click.option("-f", "--file", "path", type=FILE, required=True, help="The site file, or - for standard input.")
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even if this stops work or takes access away.")
@json_option
def apply(path: str, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Create or change what a site file describes.

    The changes are printed as a diff. On a terminal, this asks before it stops work, cuts a guarantee or takes access
    away.
    """
    document = read_mapping(path)
    site = get_client().site
    confirmed_changes = None
    if not (dry_run or yes or as_json or path == "-") and confirmation.can_ask():
        preview = site.apply(document, dry_run=True)
        if preview.is_harmful:
            _print_changes(preview)
            confirmation.confirm_or_abort()
            confirmed_changes = preview.changes
    result = site.apply(document, dry_run=dry_run)
    if as_json:
        print_json(result)
        return
    if result.changes != confirmed_changes:
        _print_changes(result)
    count = format_count(len(result.changes), "change")
    if not result.changes:
        print_line("No changes.")
    elif dry_run:
        print_line(f"Dry run: {count} not made.")
    else:
        print_line(f"Made {count}.")


def _print_changes(applied: Applied) -> None:
    for change in applied["changes"]:
        for line in [format_heading(change), *format_difference(change["old"], change["new"])]:
            click.secho(printable(line), fg=_COLOURS_BY_MARK[line[0]])
    print_warnings(applied.warnings)


def format_heading(change: Mapping[str, Any]) -> str:
    noun, _, verb = change["action"].partition(".")
    heading = f"{_MARKS_BY_VERB.get(verb, '~')} {verb} {noun} {change['target']}"
    if noun not in _OWNED_NOUNS and change["action"] not in _ROLE_ACTIONS:
        return heading
    is_site_wide = not (change["project"] or change["department"])
    return f"{heading} on the whole site" if is_site_wide else f"{heading} in {change['scope']}"


def format_difference(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """The lines of a diff. Keys inside mappings are shown with their dotted paths."""
    for key in {**old, **new}:
        before = old.get(key)
        after = new.get(key)
        if key == "env" and (isinstance(before, list) or isinstance(after, list)):
            yield from _format_variable_changes(before or [], after or [], f"{prefix}env.")
        elif isinstance(before, dict) and isinstance(after, dict):
            yield from format_difference(before, after, f"{prefix}{key}.")
        elif key in old and key in new and before == after:
            if not prefix:
                yield f"~     {key}: {_format_value(after)}"
        else:
            if key in old:
                yield f"-     {prefix}{key}: {_format_value(before)}"
            if key in new:
                yield f"+     {prefix}{key}: {_format_value(after)}"


def _format_variable_changes(before: Collection[str], after: Collection[str], prefix: str) -> Iterator[str]:
    """The portal gives only the names of the variables that change, since their values may be secret."""
    for name in sorted({*before, *after}):
        if name in before and name in after:
            yield f"~     {prefix}{name}: another value"
        else:
            yield f"{'-' if name in before else '+'}     {prefix}{name}"


def _format_value(value: object) -> str:
    return value if value and isinstance(value, str) and "\n" not in value else json.dumps(value, ensure_ascii=False)


@click.command()
@output_file_option
@click.option(
    "--full", is_flag=True, help="Include the fields that are at their default, so that applying resets them."
)
@json_option
def export(output: Path | None, full: bool, as_json: bool) -> None:
    """Write a site file of all that you administer.

    Applying that file changes nothing. It holds secrets only by name.
    """
    from turnwell.documents import write_document

    portal = get_client()
    site = portal.site.export(full=full)
    if as_json:
        write_file(json.dumps(site, indent=2) + "\n", output)
    else:
        schema_comment = f"# yaml-language-server: $schema={portal.url}/api/v1/schemas/site.json\n"
        write_file(schema_comment + write_document(site), output)


@click.command()
@click.argument("kind", type=click.Choice(["site", "workload", "experiment"], case_sensitive=False))
@output_file_option
def schema(kind: str, output: Path | None) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    json_schema = get_client().call("GET", f"schemas/{kind}.json")
    write_file(json.dumps(json_schema, indent=2) + "\n", output)
