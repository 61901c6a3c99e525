"""Metrics, checkpoints and the model registry."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.data import FILE_COLUMNS
from turnwell.cli.experiments import rounded
from turnwell.cli.output import json_option, local_time, print_facts, print_json, print_rows, print_table, say, warn
from turnwell.cli.portal import client
from turnwell.errors import NotFound, Refusal
from turnwell.quantities import format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Checkpoint

_METRICS_LISTED = 8  # of a version; `model show` has them all
_id = click.argument("key", metavar="ID")
_version = click.argument("reference", metavar="MODEL[@VERSION]")
_into = click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="Into this folder."
)


@click.command()
@_id
@click.argument("name", required=False)
@json_option
def metrics(key: str, name: str | None, as_json: bool) -> None:
    """Show a workload's metrics, or the curve of one."""
    portal = client()
    if not name:
        columns = {
            "METRIC": "name",
            "POINTS": lambda row: "expired" if row.get("expired") else row["count"],
            "STEP": "step",
            "VALUE": lambda row: rounded(row["value"]),
        }
        print_rows(portal.workloads.metrics(key), columns, as_json, "It has reported no metrics.")
        return
    curve = portal.workloads.curve(key, name)
    if as_json:
        print_json(curve)
    else:
        rows = [[step, rounded(value)] for step, value in curve["points"]]
        print_table(["STEP", "VALUE"], sorted(rows + [[step, "not finite"] for step in curve["not_finite"]]))


@click.group()
def artifact() -> None:
    """List and download what a workload has logged through MLflow."""


@artifact.command("list")
@_id
@click.argument("folder", default="")
@json_option
def list_artifacts(key: str, folder: str, as_json: bool) -> None:
    """List a folder of a workload's, or of a further run's."""
    print_rows(client().runs.artifacts(key, folder), FILE_COLUMNS, as_json, "There are none.")


@artifact.command("download")
@_id
@click.argument("path")
@click.argument("target", type=click.Path(), default=".")
@click.option("--overwrite", is_flag=True)
def download_artifact(key: str, path: str, target: str, overwrite: bool) -> None:
    """Download one."""
    say(f"Downloaded {client().runs.download(key, path, target, overwrite=overwrite)}.")


@click.group()
def checkpoint() -> None:
    """List and download checkpoints."""


@checkpoint.command("list")
@_id
@json_option
def list_checkpoints(key: str, as_json: bool) -> None:
    """List those of a workload, or of an experiment."""
    portal = client()
    try:
        rows = list(portal.experiments.checkpoints(key))
    except NotFound:
        rows = list(portal.checkpoints.list(workload=key))
    columns: dict[str, Any] = {name.upper(): name for name in ("id", "name", "workload", "state", "step")}
    columns |= {
        "METRIC": lambda row: rounded(row["metric"]),
        "SIZE": lambda row: format_file_size(row["size"]),
        "WRITTEN": lambda row: local_time(row["written_at"]),
    }
    print_rows(rows, columns, as_json, "It has no checkpoints.")


@checkpoint.command("download")
@_id
@_into
def download_checkpoint(key: str, output: Path) -> None:
    """Download a checkpoint, a workload's latest, or an experiment's best."""
    portal = client()
    chosen = _checkpoint(portal, key)
    place = portal.checkpoints.download(chosen.id, output)
    if chosen.state == "incomplete":
        warn([f"Checkpoint {chosen.name} is incomplete, so its files may be half written."])
    say(str(place))


@checkpoint.command("delete")
@_id
def delete_checkpoint(key: str) -> None:
    """Delete a checkpoint that is not registered."""
    client().checkpoints.delete(key)
    say(f"Checkpoint {key} is deleted.")


@click.group()
def model() -> None:
    """The model registry. MODEL is NAME or PROJECT.NAME. VERSION is a number or an alias; without it, the latest."""


@model.command()
@click.argument("name", metavar="MODEL")
@_id
@click.option("--alias")
@click.option("--description")
@json_option
def register(name: str, key: str, as_json: bool, **entry: str | None) -> None:
    """Make a checkpoint, a workload's latest or an experiment's best a model's next version."""
    portal = client()
    version = portal.checkpoints.register(_checkpoint(portal, key).id, name, **entry)
    if as_json:
        print_json(version)
    else:
        say(f"Checkpoint {version['checkpoint']} is {version['model']}@{version['version']}.")


@model.command("list")
@click.argument("name", metavar="[MODEL]", required=False)
@json_option
def list_models(name: str | None, as_json: bool) -> None:
    """List the models, or the versions of one."""
    columns: dict[str, Any] = {"MODEL": "id", "LATEST": "latest", "ALIASES": lambda row: _listed(row["aliases"], "@")}
    if name:
        columns = {
            "VERSION": "version",
            "ALIASES": lambda row: ", ".join(row["aliases"]) or None,
            "WORKLOAD": "workload",
            "STEP": "step",
        }
        columns |= {
            "METRICS": lambda row: _listed(dict(list(row["metrics"].items())[:_METRICS_LISTED]), "="),
            "REGISTERED": lambda row: local_time(row["created_at"]),
        }
    rows = client().models.versions(name) if name else client().models.list()
    print_rows(rows, columns, as_json, "There are none. `turnwell model register` adds one.")


@model.command()
@_version
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a version, and what led to it."""
    print_facts(client().models.version(*_named(reference)), as_json)


@model.command("download")
@_version
@_into
@click.option("--code", is_flag=True, help="The code that trained it, in place of its files.")
def download_version(reference: str, output: Path, code: bool) -> None:
    """Download a version."""
    for path in client().models.download(*_named(reference), output, code=code):
        say(str(path))


@model.command()
@_version
@click.argument("name", metavar="ALIAS")
@click.option("--remove", is_flag=True)
def alias(reference: str, name: str, remove: bool) -> None:
    """Give a version an alias, which another then loses."""
    portal = client()
    if remove:
        portal.models.remove_alias(_named(reference)[0], name)
        say(f"Alias {name} is removed.")
    else:
        version = portal.models.set_alias(*_named(reference), name)
        say(f"{version['model']}@{name} is version {version['version']}.")


@model.command()
@click.argument("name", metavar="MODEL")
@click.argument("description")
def describe(name: str, description: str) -> None:
    """Change a model's description."""
    say(f"{client().models.update(name, description=description).id} is saved.")


@model.command("delete")
@_version
@click.option("--all-versions", is_flag=True, help="The whole model.")
def delete_model(reference: str, all_versions: bool) -> None:
    """Delete a version. Its checkpoint may then be cleaned up."""
    if all_versions == ("@" in reference):
        raise click.UsageError("Give MODEL@VERSION, or MODEL with --all-versions.")
    if all_versions:
        client().models.delete(reference)
    else:
        client().models.delete_version(*_named(reference))
    say(f"{reference} is deleted.")


def _listed(values: dict[str, Any], between: str) -> str | None:
    return ", ".join(f"{name}{between}{rounded(value)}" for name, value in values.items()) or None


def _named(reference: str) -> tuple[str, str]:
    name, _, version = reference.partition("@")
    return name, version or "latest"


def _checkpoint(portal: "Client", key: str) -> "Checkpoint":
    """`key` is a checkpoint's, a workload's or an experiment's."""
    try:
        return portal.checkpoints.get(key)
    except NotFound as error:
        unknown = error
    with suppress(NotFound):
        return _latest_of(key, list(portal.checkpoints.list(workload=key)))
    try:
        portal.experiments.get(key)
    except NotFound:
        raise unknown from None
    return portal.experiments.best_checkpoint(key)


def _latest_of(workload: str, checkpoints: list["Checkpoint"]) -> "Checkpoint":
    """Among names that differ in more than their numbers, the latest could be a log or an optimizer's state."""
    if not checkpoints:
        raise Refusal(f"Workload {workload} has no checkpoints.")
    whole = [found for found in checkpoints if found.state != "incomplete"]
    series = {re.sub(r"\d+", "0", found.name) for found in whole}
    if len(series) != 1:
        cause = "checkpoints of several kinds" if whole else "only incomplete checkpoints"
        raise Refusal(f"Workload {workload} has {cause}. Give an id from `turnwell checkpoint list {workload}`.")
    latest = max(whole, key=lambda found: found.written_at)
    say(f"Using {latest.name}, its latest whole checkpoint.", aside=True)
    return latest


COMMANDS = [metrics, artifact, checkpoint, model]
