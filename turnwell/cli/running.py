"""`turnwell run`: a command in the portal, much as if it ran here."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.fields import workload_with
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.following import follow_log
from turnwell.cli.options import CODE
from turnwell.cli.output import json_option, say, warn
from turnwell.cli.outputs import say_what_it_left
from turnwell.cli.portal import client, saved_login, usual_project
from turnwell.cli.submitting import (
    dry_run_option,
    say_how_it_starts,
    say_submitted,
    send_code,
    set_option,
    tell_forecast,
)
from turnwell.cli.workloads import report
from turnwell.errors import Invalid, Refusal

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Forecast

_RESOURCES = "preset", "gpus", "cpu", "memory"


@click.command(context_settings={"allow_interspersed_args": False}, options_metavar="[OPTIONS] --")
@click.option("--gpus", metavar="N", help="For each worker. Default: 0.")
@click.option("--cpu", metavar="N")
@click.option("--memory", metavar="SIZE", help="Such as 16Gi.")
@click.option("--preset")
@click.option("-p", "--project", help="Default: TURNWELL_PROJECT, your profile's, or your only one.")
@click.option("--pool", multiple=True, help="Several are in order of preference.")
@click.option("--environment", help="Default: your profile's, the one named default, or the only one.")
@click.option("--image")
@click.option("--name", help="Default: the command's first two words.")
@click.option("--workers", metavar="N")
@click.option("--framework", help="torch or mpi.")
@click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="Without a value, the one that it has here.")
@click.option("--data", multiple=True, metavar="SOURCE[:PATH]", help="A data source to mount.")
@click.option("--credential", "credentials", multiple=True)
@click.option("--outputs", multiple=True, metavar="GLOB", help="What to keep. Default: all that is new or changed.")
@click.option("--resume-from", metavar="ID", help="Start with that workload's checkpoints and outputs.")
@click.option("--priority", help="low, normal or high.")
@click.option("--time-limit", metavar="TIME", help="Such as 4h.")
@click.option("--template")
@click.option("-f", "--file", "path", type=FILE, help="A workload file to start from.")
@set_option
@click.option("--code", type=CODE, help="Send this folder, tar or zip in place of the current folder.")
@click.option("--no-code", is_flag=True, help="Send nothing.")
@click.option("-d", "--detach", is_flag=True, help="Return once it is submitted.")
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
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a command with this folder, and follow it.

    The folder is sent without what Git ignores or .turnwellignore names. This says why the workload waits, prints its
    output, and exits with its status. Ctrl-C leaves it running.

    \b
        turnwell run --gpus 1 -- python train.py
    """
    if not (command or path or options["template"]):
        raise click.UsageError("Give a command, as in `turnwell run --gpus 1 -- python train.py`.")
    if code and no_code:
        raise click.UsageError("Give --code or --no-code, not both.")
    if as_json and not (detach or dry_run):
        raise click.UsageError("--json goes with --detach or --dry-run, since the output is the workload's.")
    document = _request(read_mapping(path), command, options, changes)
    # A file's `code` is what was sent for an earlier run. It counts only if nothing is sent now.
    earlier_code = None if "code" in _fields_set_by(changes) else document.pop("code", None)
    portal = client()
    template = _template_of(portal, document)
    if command and template.get("args"):
        document.setdefault("args", None)  # as with a file, they belong to the command that this one replaces
    forecast = _complete(portal, document, template)
    if no_code and not earlier_code:
        _warn_if_nothing_is_kept(template | document)
    if dry_run:
        tell_forecast(forecast, as_json)
        return
    source = code
    if not (code or no_code or document.get("code")):
        if template.get("code"):
            say("Using the template's code. Add `--code .` to send this folder in its place.", aside=True)
        else:
            source = _this_folder()
            if not (source or earlier_code):
                _warn_if_nothing_is_kept(template | document)
    if earlier_code and not source:
        document["code"] = earlier_code
    workload = portal.workloads.submit(document, code=source and send_code(portal, source, forecast.project))
    say_how_it_starts(workload)
    if detach:
        report(workload, as_json)
        return
    say_submitted(portal, workload)
    workload = follow_log(portal, workload.id, None, {}, from_start=True)
    say_what_it_left(portal, workload)
    status = workload.exit_code if workload.state == "failed" else None
    sys.exit(0 if workload.state == "succeeded" else status if status and 0 < status < 256 else 1)


def _request(
    file: dict[str, Any], command: tuple[str, ...], options: dict[str, Any], changes: tuple[str, ...]
) -> dict[str, Any]:
    document = {key.strip().lower(): value for key, value in file.items()}
    settings = [f"env.{text}" if "=" in text else f"env.{text}={_from_here(text)}" for text in options.pop("env")]
    options["pool"] = ",".join(options["pool"]) or None
    lists = {name: list(value) for name, value in options.items() if isinstance(value, tuple) and value}
    for name, value in options.items():
        if isinstance(value, str):
            settings.append(f"{'resources.' * (name in _RESOURCES)}{name}={value}")
    if command:
        document.pop("args", None)
        document.pop("script", None)
        lists["command"] = list(command)
    for name in _fields_set_by(changes):
        if name in lists or (command and name == "script"):
            raise click.UsageError(f"--set {name} would replace what the rest of the line gives. Give it once.")
    return workload_with(document | lists, [*settings, *changes])


def _warn_if_nothing_is_kept(request: dict[str, Any]) -> None:
    """For a request that is sent without a folder."""
    is_training = str(request.get("kind") or "training").lower() == "training"
    if is_training and not request.get("code") and request.get("outputs") is None:
        warn(["Without code, its working folder is not kept. Name the files to keep with --outputs."])


def _fields_set_by(changes: tuple[str, ...]) -> list[str]:
    return [change.partition("=")[0].strip().lower() for change in changes]


def _from_here(name: str) -> str:
    if name not in os.environ:
        raise click.BadParameter(f"{name} is not set here. Write {name}=VALUE.", param_hint="--env")
    return os.environ[name]


def _template_of(portal: "Client", document: dict[str, Any]) -> dict[str, Any]:
    found = portal.templates.get(str(document["template"])) if document.get("template") else None
    return {"project": found.project} | found.workload if found else {}


def _complete(portal: "Client", document: dict[str, Any], template: dict[str, Any]) -> "Forecast":
    """Fills in the project and the environment, where the request leaves them open."""
    saved = saved_login(portal)
    if not (document.get("project") or template.get("project")):
        document["project"] = usual_project(portal) or _only_project(portal)
    names_none = not any(each.get(key) for each in (document, template) for key in ("environment", "image"))
    if names_none and saved and saved.environment:
        document["environment"], names_none = saved.environment, False
    try:
        return portal.workloads.dry_run(document)
    except Invalid as invalid:
        if not (names_none and "image" in invalid.errors and (name := _usual_environment(portal))):
            raise
    say(f"Using the environment {name}.", aside=True)
    document["environment"] = name
    return portal.workloads.dry_run(document)


def _only_project(portal: "Client") -> str:
    projects = list(dict.fromkeys(offer.project for offer in portal.usage.available()))
    if not projects:
        raise Refusal("You have no project with a quota yet. Ask an administrator for a role in one.")
    if len(projects) > 1:
        advice = "`turnwell profile set --project NAME` makes one your usual"
        raise click.UsageError(f"Name a project with --project, such as {', '.join(projects)}. {advice}.")
    return projects[0]


def _usual_environment(portal: "Client") -> str | None:
    names = [each.name for each in portal.environments.list() if each.image and "standard" in each.use]
    return next((name for name in names if name.lower() == "default" or len(names) == 1), None)


def _this_folder() -> Path | None:
    from turnwell.packing import sizes_in

    here = Path.cwd()
    if Path.home().resolve().is_relative_to(here):
        raise click.UsageError(
            f"That would send all of {here}, with any keys in it. Go to your code, or add --no-code."
        )
    if not sizes_in(here):
        say("This folder has no files, apart from those that its ignore files name, so none is sent.", aside=True)
        return None
    return here


COMMANDS = [run]
