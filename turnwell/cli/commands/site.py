"""Applies, checks and exports site files, and prints the JSON Schemas of files."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli import confirmation
from turnwell.cli.error_messages import report_errors_briefly
from turnwell.cli.files import output_file_option, write_file
from turnwell.cli.output import json_option, print_json, print_line, print_warnings, printable
from turnwell.cli.portal import get_client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell.records import Applied, Drift

_FILE_OR_FOLDER = click.Path(exists=True, allow_dash=True)
_MARKS_BY_VERB = {"create": "+", "grant": "+", "delete": "-", "revoke": "-"}
_COLOURS_BY_MARK = {"+": "green", "-": "red", "~": "yellow"}
# The heading of these changes names their project or department. The names of other resources are unique on the site.
_OWNED_NOUNS = "environment", "preset", "template", "data-source", "webhook"
_ROLE_ACTIONS = "role.grant", "role.revoke", "role.set-until"


@click.command()
@click.option(
    "-f",
    "--file",
    "paths",
    type=_FILE_OR_FOLDER,
    multiple=True,
    required=True,
    help="A site file, a folder of them, or - for standard input. More can follow it.",
)
@click.argument("more_paths", metavar="[FILE_OR_FOLDER]...", nargs=-1, type=_FILE_OR_FOLDER)
@click.option("--prune", is_flag=True, help="Also remove what these files made earlier, and no longer hold.")
@click.option("--check", is_flag=True, help="Change nothing. Exit with 1 if the site differs, and 2 on an error.")
@click.option(
    "--repository",
    metavar="NAME",
    help="Keeps these files apart from others with the same paths. Default: their Git remote, origin.",
)
@click.option("--dry-run", is_flag=True, help="Show the difference, and change nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even if this stops work or takes access away.")
@json_option
def apply(
    paths: tuple[str, ...],
    more_paths: tuple[str, ...],
    prune: bool,
    check: bool,
    repository: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Create or change what site files describe.

    The files are one change, which is printed as a diff. On a terminal, this asks before it stops work, cuts a
    guarantee or takes access away.
    """
    from turnwell.site_files import STANDARD_INPUT, SiteFileSet

    paths += more_paths
    if check:
        with _exiting_with_2_on_errors():
            files = SiteFileSet(paths, repository=repository)
            drift = get_client().site.check(files, prune=prune)
        if as_json:
            print_json(drift)
        else:
            _print_drift(drift)
        click.get_current_context().exit(1 if drift.differs else 0)
    files = SiteFileSet(paths, repository=repository)
    site = get_client().site
    confirmed_changes = None
    if not (dry_run or yes or as_json or STANDARD_INPUT in paths) and confirmation.can_ask():
        preview = site.apply(files, prune=prune, dry_run=True)
        if preview.is_harmful or (prune and preview.changes):
            _print_changes(preview)
            confirmation.confirm_or_abort()
            confirmed_changes = preview.changes
    result = site.apply(files, prune=prune, dry_run=dry_run)
    if prune:
        gone = files.gone_from_their_folder(result.other_files)
        print_warnings(f"{path} is gone, and what it made stays. To prune that, give its folder." for path in gone)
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


class _CheckFailed(click.ClickException):
    exit_code = 2  # as with `diff`, so that a script can tell an error from a difference


@contextmanager
def _exiting_with_2_on_errors() -> Iterator[None]:
    try:
        with report_errors_briefly():
            yield
    except click.ClickException as error:
        raise _CheckFailed(error.format_message()) from None


def _print_drift(drift: Drift) -> None:
    for difference in drift.differences:
        parts = difference.file, difference.target, difference.field, difference.detail
        print_line(": ".join(filter(None, parts)))
    print_warnings(drift.warnings)
    if drift.site_roles:
        print_line("Roles on the whole site that no file holds, which is no difference:")
    for held in drift.site_roles:
        until = f", until {held.until:%Y-%m-%d}" if held.until else ""
        print_line(f"  {held.holder}: {held.role}{until}")
    print_line(f"Found {format_count(len(drift.differences), 'difference')}." if drift.differs else "No differences.")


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
