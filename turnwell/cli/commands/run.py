"""`turnwell run`: runs a command in the portal, much as if it ran on this machine."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.commands.outputs import print_download_hint
from turnwell.cli.commands.submission import (
    dry_run_option,
    print_forecast,
    print_start_notes,
    print_submitted,
    send_code,
    set_option,
)
from turnwell.cli.commands.workloads import print_workload_status
from turnwell.cli.fields import apply_workload_changes, parse_label_options
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.following import follow_log
from turnwell.cli.options import CODE_PATH, idempotency_option
from turnwell.cli.output import json_option, print_note, print_warnings
from turnwell.cli.portal import connection_of, default_project, get_client, saved_login
from turnwell.cli.requirements import resolve_pip_flag
from turnwell.cli.workload_flags import WORKLOAD_FLAGS, workload_options
from turnwell.cli.workload_names import resolve_predecessors
from turnwell.errors import Conflict, Invalid, Refusal
from turnwell.references import SHARED, bare_name

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Forecast, Workload

Document = dict[str, Any]  # The fields of a workload file.


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@workload_options
@click.option("-f", "--file", "path", type=FILE, help="A workload file to start from, or - for standard input.")
@set_option
@click.option("--code", type=CODE_PATH, help="Send this folder, tar or zip in place of the current folder.")
@click.option("--no-code", is_flag=True, help="Send no folder.")
@click.option("-d", "--detach", is_flag=True, help="Return as soon as the workload is submitted.")
@idempotency_option
@dry_run_option
@json_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    path: str | None,
    changes: tuple[str, ...],
    code: Path | None,
    no_code: bool,
    detach: bool,
    idempotency_key: str | None,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Run a command with this folder, and follow its output.

    The current folder is sent, without what Git ignores or .turnwellignore names. Your home folder, or one above it, is
    refused. With a template that has code, nothing is sent unless you add `--code .`.

    This says on standard error why the workload waits, prints its output, and exits with its status. Work that is
    cancelled, rejected or never started gives 1. Ctrl-C or SIGTERM leaves the workload running.

    \b
        turnwell run --gpus 1 -- python train.py
        turnwell run --array 0-99%10 -- python train.py --seed '$TURNWELL_ARRAY_INDEX'
        turnwell run --each lr=0.1,0.01 -- python train.py --lr '{{lr}}'
    """
    if not (command or path or flags["template"]):
        raise click.UsageError("Give a command, as in `turnwell run --gpus 1 -- python train.py`.")
    if code and no_code:
        raise click.UsageError("Give --code or --no-code, not both.")
    if as_json and not (detach or dry_run):
        raise click.UsageError("--json goes with --detach or --dry-run, since the output is the workload's.")
    resolve_pip_flag(flags, code, no_code=no_code)
    document = build_document(read_mapping(path), command, flags, changes)
    # A file's `code` is what was sent for an earlier run. It counts only if nothing is sent for this one.
    earlier_code = None if "code" in _changed_fields(changes) else document.pop("code", None)
    portal = get_client()
    template = fetch_template(portal, document)
    if command and template.get("args"):
        document.setdefault("args", None)  # The template's arguments belong to the command that this one replaces.
    forecast = fill_defaults_and_dry_run(portal, document, template)
    if no_code and not earlier_code:
        _warn_if_nothing_is_kept(template | document)
    if dry_run:
        print_forecast(forecast, as_json)
        return

    source = code
    if not (code or no_code or document.get("code")):
        if template.get("code"):
            print_note("Using the template's code. Add `--code .` to send this folder in its place.")
        else:
            source = current_folder_to_send()
            if not (source or earlier_code):
                _warn_if_nothing_is_kept(template | document)
    if earlier_code and not source:
        document["code"] = earlier_code
    sent_code = send_code(portal, source, forecast.project) if source else None
    workload = portal.workloads.submit(document, code=sent_code, idempotency_key=idempotency_key)
    print_start_notes(workload)
    if detach:
        print_workload_status(workload, as_json)
        return

    from turnwell.sdk.following import LogReader

    print_submitted(portal, workload)
    workload = follow_log(LogReader(connection_of(portal), workload.id), from_start=True)
    print_download_hint(portal, workload)
    sys.exit(_exit_status(workload))


def build_document(
    file: Document, command: tuple[str, ...], flags: dict[str, Any], changes: tuple[str, ...]
) -> Document:
    """Lays the command, the flags and then the arguments of `--set` over the workload file."""
    document = {key.strip().lower(): value for key, value in file.items()}
    flag_changes: list[str] = []
    lists = {}  # These bypass the parsing of `--set`, which would split an item at its spaces and commas.
    for flag in WORKLOAD_FLAGS:
        value = flags[flag.parameter]
        if value is None or value == ():
            continue
        if flag.path == "env":
            flag_changes.extend(f"env.{_with_local_value(variable)}" for variable in value)
        elif flag.path == "labels":
            flag_changes.extend(f"labels.{key}={text}" for key, text in parse_label_options(value).items())
        elif flag.path == "each":
            flag_changes.extend(f"each.{values}" for values in value)
        elif flag.path == "pool":
            if any(value):
                flag_changes.append(f"pool={','.join(value)}")
        elif flag.is_repeatable or isinstance(value, list):
            lists[flag.path] = list(value)
        else:
            flag_changes.append(f"{flag.path}={value}")
    if command:
        document.pop("args", None)
        document.pop("script", None)
        lists["command"] = list(command)
    for name in _changed_fields(changes):
        if name in lists or (command and name == "script"):
            raise click.UsageError(f"--set {name} would replace what the rest of the line gives. Give it once.")
    return resolve_predecessors(apply_workload_changes(document | lists, [*flag_changes, *changes]))


def _changed_fields(changes: tuple[str, ...]) -> list[str]:
    return [change.partition("=")[0].strip().lower() for change in changes]


def _with_local_value(variable: str) -> str:
    """Turns a bare NAME into NAME=VALUE, with the value that the variable has in this process."""
    if "=" in variable:
        return variable
    if variable not in os.environ:
        raise click.BadParameter(f"{variable} is not set here. Write {variable}=VALUE.", param_hint="--env")
    return f"{variable}={os.environ[variable]}"


def fetch_template(portal: Client, document: Document) -> Document:
    """The fields that the document's template would contribute."""
    if not document.get("template"):
        return {}
    name = str(document["template"])
    try:
        template = portal.templates.get(name)
    except Conflict:  # The portal takes a shared template before the caller's own of that name.
        if name != bare_name(name):
            raise
        template = portal.templates.get(f"{SHARED}.{name}")
    return {"project": template.project} | template.workload


def fill_defaults_and_dry_run(portal: Client, document: Document, template: Document) -> Forecast:
    """Sets the document's project and environment, where neither it nor its template names one."""
    login = saved_login(portal)
    if not (document.get("project") or template.get("project")):
        document["project"] = default_project(portal) or _only_project(portal)
    has_image = any(fields.get("environment") or fields.get("image") for fields in (document, template))
    if not has_image and login and login.environment:
        document["environment"] = login.environment
        has_image = True
    try:
        return portal.workloads.dry_run(document)
    except Invalid as invalid:
        # Only the portal knows whether an image is needed: a cluster needs one, and the local backend does not.
        if has_image or "image" not in invalid.errors:
            raise
        environment = _default_environment(portal)
        if not environment:
            raise
    print_note(f"Using the environment {environment}.")
    document["environment"] = environment
    return portal.workloads.dry_run(document)


def _only_project(portal: Client) -> str:
    projects = list(dict.fromkeys(offer.project for offer in portal.usage.available()))
    if not projects:
        raise Refusal("You have no project with a quota yet. Ask an administrator for a role in one.")
    if len(projects) > 1:
        advice = "`turnwell profile set --project NAME` makes one your usual"
        raise click.UsageError(f"Name a project with --project, such as {', '.join(projects)}. {advice}.")
    return projects[0]


def _default_environment(portal: Client) -> str | None:
    """The shared environment that is named `default`, or the only one."""
    environments = portal.environments.list(personal=False)
    names = [environment.name for environment in environments if environment.image and "standard" in environment.use]
    return next((name for name in names if name.lower() == "default" or len(names) == 1), None)


def current_folder_to_send() -> Path | None:
    from turnwell.packing import sizes_by_top_level_name

    folder = Path.cwd()
    if Path.home().resolve().is_relative_to(folder):
        raise click.UsageError(
            f"That would send all of {folder}, with any keys in it. Go to your code, or add --no-code."
        )
    if not sizes_by_top_level_name(folder):
        print_note("This folder has no files, apart from those that its ignore files name, so none is sent.")
        return None
    return folder


def _warn_if_nothing_is_kept(document: Document) -> None:
    """Warns about a request that is sent without a folder, and that names no outputs."""
    is_training = str(document.get("kind") or "training").lower() == "training"
    if is_training and not document.get("code") and document.get("outputs") is None:
        print_warnings(["Without code, its working folder is not kept. Name the files to keep with --outputs."])


def _exit_status(workload: Workload) -> int:
    if workload.state == "succeeded":
        return 0
    if workload.state == "failed" and workload.exit_code and 0 < workload.exit_code < 256:
        return workload.exit_code
    return 1
