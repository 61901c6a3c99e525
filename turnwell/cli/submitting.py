"""Asking for a workload: from a file, from a template, or again."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from turnwell.cli.files import FILE, read_file
from turnwell.cli.following import FINAL, Narrator, path_of, until_final
from turnwell.cli.output import json_option, print_json, print_rows, say, standing, warn
from turnwell.cli.transfers import send_code
from turnwell.cli.workloads import id_argument, report
from turnwell.connection import Connection
from turnwell.errors import Refusal

wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and exit 1 unless it succeeded.")
_LISTS = "data", "pool"


def _change_options(command: Callable[..., None]) -> Callable[..., None]:
    about = "A folder to send along, without what its ignore files name; or a tar or zip."
    command = click.option("--code", type=click.Path(exists=True, path_type=Path), help=about)(command)
    about = "Set a field, such as env.LR=0.01 or resources.gpus=2. Without =, take it away."
    return click.option("--set", "changes", multiple=True, metavar="FIELD=VALUE", help=about)(command)


@click.command()
@click.option("-f", "--file", "path", type=FILE, help="The workload file; - is standard input.")
@click.option("--template", help="Start from this template.")
@_change_options
@wait_option
@click.option("--dry-run", is_flag=True, help="Say whether it would start, borrow or wait, and submit nothing.")
@json_option
def submit(
    path: str | None,
    template: str | None,
    changes: tuple[str, ...],
    code: Path | None,
    wait: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Ask for a workload."""
    if not (path or template or changes):
        raise click.UsageError("Give a workload file with -f, or --template, or fields with --set.")
    if wait and dry_run:
        raise click.UsageError("A dry run has nothing to wait for. Leave out --wait or --dry-run.")
    document, portal = read_file(path) if path else {}, Connection.configured()
    if template or changes or code:
        if not isinstance(document, dict):
            raise Refusal("A workload file is a mapping, with lines like `project: llm`.")
        document = _changed(document, [*([f"template={template}"] if template else []), *changes])
    if dry_run:
        forecast = portal.call("POST", "workloads/dry-run/", document)
        if as_json:
            print_json(forecast)
        else:
            say(f"{forecast['reason']} {standing(forecast)}".strip())
        return
    if code:
        # A mistake in the file is better heard of before the upload than after.
        project = portal.call("POST", "workloads/dry-run/", document)["project"]
        document = _changed(document, [f"code={send_code(portal, project, code)}"])
    _announce(portal, portal.call("POST", "workloads/", document), wait, as_json)


@click.command()
@id_argument
@wait_option
@json_option
def retry(workload_id: str, wait: bool, as_json: bool) -> None:
    """Ask again for a workload that has ended."""
    portal = Connection.configured()
    _announce(portal, portal.call("POST", path_of(workload_id, "retry")), wait, as_json)


@click.command()
@id_argument
@_change_options
@wait_option
@json_option
def rerun(workload_id: str, changes: tuple[str, ...], code: Path | None, wait: bool, as_json: bool) -> None:
    """Run a workload again with changes, whether or not it has ended."""
    portal, document = Connection.configured(), _changed({}, changes)
    if code:
        project = document.get("project") or portal.call("GET", path_of(workload_id))["project"]
        document["code"] = send_code(portal, project, code)
    _announce(portal, portal.call("POST", path_of(workload_id, "rerun"), document), wait, as_json)


@click.command()
@json_option
def templates(as_json: bool) -> None:
    """List the templates that you can start from."""
    columns = {"NAME": "name", "TITLE": "title", "SETS": lambda row: ", ".join(row["workload"])}
    print_rows(Connection.configured().each("templates/"), columns, as_json, "There are no templates.")


def _changed(document: dict[str, Any], changes: Any) -> dict[str, Any]:
    for change in changes:
        path, equals, value = change.partition("=")
        # A variable's name can hold dots.
        *parents, name = path.split(".", 1 if path.lower().startswith("env.") else 2)
        place, in_env = document, False
        for parent in parents:
            key = _key_in(place, parent)
            if isinstance(place.get(key), str) and parent.lower() == "resources":
                place[key] = {"preset": place[key]}
            place[key] = place.get(key) or {}
            if not isinstance(place := place[key], dict):
                raise click.BadParameter(f"{parent} has no fields, so {path} cannot be set.", param_hint="--set")
            in_env = parent.lower() == "env"
        key = name if in_env else _key_in(place, name)
        if not equals and key in place:
            del place[key]
        else:
            is_list = not parents and name.lower() in _LISTS
            place[key] = None if not equals else value.replace(",", " ").split() if is_list else value
    return document


def _key_in(mapping: dict[str, Any], name: str) -> str:
    return next((key for key in mapping if key.strip().lower() == name.lower()), name.lower())


def _announce(portal: Connection, workload: Any, wait: bool, as_json: bool) -> None:
    warn(workload.get("warnings", []))
    if wait:
        say(f"Submitted {workload['id']}: {portal.url}/workloads/{workload['id']}/", aside=True)
        workload = until_final(portal, workload["id"], Narrator(except_in=FINAL))
    report(workload, as_json)
    if wait and workload["state"] != "succeeded":
        sys.exit(1)


COMMANDS = [submit, retry, rerun, templates]
