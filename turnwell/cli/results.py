"""Metrics, checkpoints and the model registry."""

import json
import os
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import click

from turnwell.cli.experiments import rounded
from turnwell.cli.output import json_option, local_time, print_json, print_rows, print_table, say
from turnwell.cli.transfers import with_progress
from turnwell.connection import Connection, path_to
from turnwell.errors import NotFound, Refusal
from turnwell.quantities import about_size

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
    portal = Connection.configured()
    if not name:
        columns = {"METRIC": "name", "POINTS": "count", "STEP": "step", "VALUE": lambda row: rounded(row["value"])}
        print_rows(portal.each(path_to("workloads", key, "metrics")), columns, as_json, "It has reported no metrics.")
        return
    curve = portal.call("GET", path_to("workloads", key, "curve"), metric=name)
    if as_json:
        print_json(curve)
    else:
        rows = [[step, rounded(value)] for step, value in curve["points"]]
        print_table(["STEP", "VALUE"], sorted(rows + [[step, "not finite"] for step in curve["not_finite"]]))


@click.group()
def checkpoint() -> None:
    """What workloads have written to TURNWELL_CHECKPOINT_DIR."""


@checkpoint.command("list")
@_id
@json_option
def list_checkpoints(key: str, as_json: bool) -> None:
    """List those of a workload, or of an experiment."""
    portal = Connection.configured()
    try:
        rows = list(portal.each(path_to("experiments", key, "checkpoints")))
    except NotFound:
        rows = list(portal.each("checkpoints/", workload=key))
    columns: dict[str, Any] = {name.upper(): name for name in ("id", "name", "workload", "state", "step")}
    columns |= {
        "METRIC": lambda row: rounded(row["metric"]),
        "SIZE": lambda row: about_size(row["size"]),
        "WRITTEN": lambda row: local_time(row["written_at"]),
    }
    print_rows(rows, columns, as_json, "It has no checkpoints.")


@checkpoint.command("download")
@_id
@_into
def download_checkpoint(key: str, output: Path) -> None:
    """Download a checkpoint, or an experiment's best."""
    portal = Connection.configured()
    _unpack(portal, path_to("checkpoints", _checkpoint(portal, key), "download"), output)


@checkpoint.command("delete")
@_id
def delete_checkpoint(key: str) -> None:
    """Delete a checkpoint that is not registered."""
    Connection.configured().call("DELETE", path_to("checkpoints", key))
    say(f"Checkpoint {key} is deleted.")


@click.group()
def model() -> None:
    """The registry. MODEL is NAME or PROJECT.NAME. VERSION is a number or an alias; without it, the latest."""


@model.command()
@click.argument("name", metavar="MODEL")
@_id
@click.option("--alias")
@click.option("--description")
@json_option
def register(name: str, key: str, as_json: bool, **entry: str | None) -> None:
    """Make a checkpoint, or an experiment's best, the next version of a model."""
    portal = Connection.configured()
    version = portal.call(
        "POST", path_to("checkpoints", _checkpoint(portal, key), "register"), {"model": name, **entry}
    )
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
        }
        columns |= {
            "METRICS": lambda row: _listed(row["metrics"], "="),
            "REGISTERED": lambda row: local_time(row["created_at"]),
        }
    rows = Connection.configured().each(path_to("models", name, "versions") if name else "models/")
    print_rows(rows, columns, as_json, "There are none. `turnwell model register` adds one.")


@model.command()
@_version
@json_option
def show(reference: str, as_json: bool) -> None:
    """Show a version, and what led to it."""
    version = Connection.configured().call("GET", _path(reference))
    if as_json:
        print_json(version)
    else:
        facts = (
            [name, value if isinstance(value, str) else json.dumps(value)] for name, value in version.items() if value
        )
        print_table(["", ""], facts)


@model.command("download")
@_version
@_into
@click.option("--code", is_flag=True, help="The code that trained it, in place of its files.")
def download_version(reference: str, output: Path, code: bool) -> None:
    """Download a version."""
    _unpack(Connection.configured(), _path(reference) + ("code/" if code else "download/"), output)


@model.command()
@_version
@click.argument("name", metavar="ALIAS")
@click.option("--remove", is_flag=True)
def alias(reference: str, name: str, remove: bool) -> None:
    """Give a version an alias, which another then loses."""
    portal = Connection.configured()
    if remove:
        portal.call("DELETE", path_to("models", reference.partition("@")[0]) + path_to("aliases", name))
        say(f"Alias {name} is removed.")
    else:
        version = portal.call("POST", f"{_path(reference)}alias/", {"alias": name})
        say(f"{version['model']}@{name} is version {version['version']}.")


@model.command("delete")
@_version
@click.option("--all-versions", is_flag=True, help="The whole model.")
def delete_model(reference: str, all_versions: bool) -> None:
    """Delete a version. Its checkpoint may then be cleaned up."""
    if all_versions == ("@" in reference):
        raise click.UsageError("Give MODEL@VERSION, or MODEL with --all-versions.")
    Connection.configured().call("DELETE", path_to("models", reference) if all_versions else _path(reference))
    say(f"{reference} is deleted.")


def _listed(values: dict[str, Any], between: str) -> str | None:
    return ", ".join(f"{name}{between}{rounded(value)}" for name, value in values.items()) or None


def _path(reference: str) -> str:
    name, _, version = reference.partition("@")
    return path_to("models", name) + path_to("versions", version or "latest")


def _checkpoint(portal: Connection, key: str) -> str:
    try:
        portal.call("GET", path_to("experiments", key))
    except NotFound:
        return key
    return portal.call("GET", path_to("experiments", key, "best-checkpoint"))["id"]


def _unpack(portal: Connection, path: str, output: Path) -> None:
    """Nothing appears in the folder until all has arrived, and nothing there is replaced."""
    try:
        output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=output) as archive, tempfile.TemporaryDirectory(dir=output) as draft:
            with portal.open("GET", path, None, {}) as response:
                archive.writelines(
                    with_progress(response.iter_bytes(), int(response.headers["Content-Length"]), "Download")
                )
            archive.seek(0)
            with tarfile.open(fileobj=archive) as members:
                members.extractall(draft, filter="data")
            arrived = sorted(Path(draft).iterdir())
            if taken := next((each.name for each in arrived if os.path.lexists(output / each.name)), None):
                raise Refusal(f"{output / taken} exists already. Name another folder with -o.")
            for each in arrived:
                say(str(each.rename(output / each.name)))
    except (OSError, tarfile.TarError) as error:
        raise Refusal(f"It could not be saved in {output}: {getattr(error, 'strerror', None) or error}.") from None


COMMANDS = [metrics, checkpoint, model]
