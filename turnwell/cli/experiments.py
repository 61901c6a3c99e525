"""Hyperparameter searches."""

import json
import re
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import click

from turnwell.cli.files import FILE, read_file
from turnwell.cli.following import FINAL, Narrator, until_final
from turnwell.cli.output import json_option, local_time, print_json, print_rows, print_table, say, warn
from turnwell.cli.submitting import wait_option
from turnwell.cli.transfers import send_code
from turnwell.connection import Connection, path_to
from turnwell.errors import Invalid
from turnwell.quantities import counted

_id = click.argument("key", metavar="ID")
_CODE = click.Path(exists=True, path_type=Path)
_set = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Set a field of the file, such as resources.resource_pool=a40. The value is YAML.",
)
_SHOWN = 20  # of a grid's points


@click.group()
def experiment() -> None:
    """Search for hyperparameters, from a file in Determined's format."""


@experiment.command()
@click.argument("path", metavar="FILE", type=FILE)
@_set
@json_option
def preview(path: str, changes: tuple[str, ...], as_json: bool) -> None:
    """Show what a file would run. This needs no portal."""
    found = _config(path, changes)[1].preview()
    if as_json:
        print_json(found)
        return
    warn(found["warnings"])
    trials, slots = counted(found["trials"], "trial"), counted(found["slots_per_trial"], "GPU")
    pool = f" in pool {found['pool']}" if found["pool"] else ""
    say(f"{found['searcher']}: {trials} of {slots} each{pool}, up to {found['max_concurrent_trials']} at a time.")
    for length, count in found.get("trials_ending_at", {}).items():
        say(f"  about {counted(count, 'trial')} to {length}")
    for point in found.get("hyperparameters", [])[:_SHOWN]:
        say(f"  {json.dumps(point)}")
    if len(found.get("hyperparameters", [])) > _SHOWN:
        say("  ... --json shows them all.")


@experiment.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("code", metavar="[CODE_DIR]", type=_CODE, required=False)
@click.option("--project", help="Needed, unless the file names it.")
@_set
@wait_option
@json_option
def create(
    path: str, code: Path | None, project: str | None, changes: tuple[str, ...], wait: bool, as_json: bool
) -> None:
    """Start an experiment. CODE_DIR is sent along, and is where each trial starts."""
    body, portal = {"config": _config(path, changes)[0], "project": project}, Connection.configured()
    if code:  # a mistake in the file is better heard of before the upload than after
        body["code"] = send_code(portal, portal.call("POST", "experiments/dry-run/", body)["project"], code)
    _announce(portal, portal.call("POST", "experiments/", body), wait, as_json)


@experiment.command()
@_id
@_set
@click.option("--code", type=_CODE, help="Other code. Without it, the original's.")
@wait_option
@json_option
def fork(key: str, changes: tuple[str, ...], code: Path | None, wait: bool, as_json: bool) -> None:
    """Start a new search from an experiment's settings, with changes."""
    portal, body = Connection.configured(), {"config": _as_changes(changes)}
    if code:
        body["code"] = send_code(portal, portal.call("GET", path_to("experiments", key))["project"], code)
    _announce(portal, portal.call("POST", path_to("experiments", key, "fork"), body), wait, as_json)


@experiment.command("list")
@click.option("--project")
@click.option("--state")
@click.option("--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="0 lists them all.")
@json_option
def list_experiments(limit: int, as_json: bool, **filters: str | None) -> None:
    """List experiments, the newest first."""
    columns = {name.upper(): name for name in ("id", "name", "project", "searcher", "state", "reason")}
    rows = islice(Connection.configured().each("experiments/", **filters), limit or None)
    print_rows(rows, columns, as_json, "No experiments. `turnwell experiment create FILE` starts one.")


@experiment.command()
@_id
@json_option
def show(key: str, as_json: bool) -> None:
    """Show an experiment and its best trial."""
    found = Connection.configured().call("GET", path_to("experiments", key))
    if as_json:
        print_json(found)
        return
    warn(found["warnings"])
    names = "id", "name", "state", "reason", "project", "requester", "searcher", "metric", "trials", "seed"
    facts = {name: found[name] for name in names} | {"created": local_time(found["created_at"])}
    if best := found["best_trial"]:
        facts |= {"best trial": f"{best['number']} ({best['id']})", "its values": json.dumps(best["hyperparameters"])}
    print_table(["", ""], facts.items())


@experiment.command()
@_id
@json_option
def trials(key: str, as_json: bool) -> None:
    """List its trials, the best first. An id is a workload's: `turnwell logs` takes it."""
    portal = Connection.configured()
    sign = 1 if portal.call("GET", path_to("experiments", key))["smaller_is_better"] else -1
    rows = portal.each(path_to("experiments", key, "trials"), limit=1000)
    columns = {
        "TRIAL": "number",
        "ID": "id",
        "STATE": "state",
        "METRIC": lambda row: rounded(row["metric"]),
        "PROGRESS": lambda row: rounded(row["progress"]),
        "HYPERPARAMETERS": lambda row: json.dumps(row["hyperparameters"]),
    }
    ranked = sorted(rows, key=lambda row: (row["metric"] is None, sign * (row["metric"] or 0), row["number"]))
    print_rows(ranked, columns, as_json, "It has no trials.")


@experiment.command("wait")
@_id
@json_option
def await_end(key: str, as_json: bool) -> None:
    """Wait for its end, and exit 1 unless it succeeded."""
    _report(
        until_final(Connection.configured(), key, Narrator(except_in=FINAL), "experiment"), as_json, is_awaited=True
    )


@experiment.command()
@_id
def delete(key: str) -> None:
    """Delete one that has ended, with its trials' logs, metrics and checkpoints. What is registered stays."""
    Connection.configured().call("DELETE", path_to("experiments", key))
    say(f"Experiment {key} is deleted.")


def _add_action(action: str, about: str, *, with_comment: bool = False) -> None:
    @experiment.command(action, help=about)
    @_id
    @json_option
    def act(key: str, as_json: bool, **decision: str) -> None:
        _report(Connection.configured().call("POST", path_to("experiments", key, action), decision or None), as_json)

    if with_comment:
        act.params.append(click.Option(["-m", "--comment"], default="", help="For the requester."))


_add_action("pause", "Stop its trials. They go on from their checkpoints when it is resumed.")
_add_action("resume", "Let a paused experiment go on.")
_add_action("cancel", "End it, and all its trials.")
_add_action("approve", "Approve all of it.", with_comment=True)
_add_action("reject", "Reject it.", with_comment=True)
_add_action("revoke", "Take its approval back, which stops all its trials.", with_comment=True)


def rounded(value: float | str | None) -> str | None:
    return value if value is None or isinstance(value, str) else f"{value:.6g}"


def _config(path: str, changes: tuple[str, ...]) -> tuple[Any, Any]:
    from turnwell.experiments.config import Config, changed

    document = read_file(path, typed=True)
    document = changed(document, _as_changes(changes)) if isinstance(document, dict) else document
    return document, Config.parse(document)


def _as_changes(changes: tuple[str, ...]) -> Any:
    from turnwell.documents import read_document

    top: dict[str, Any] = {}
    for change in changes:
        path, _, text = change.partition("=")
        *parents, name = path.split(".")
        place = top
        for parent in parents:
            if not isinstance(place := place.setdefault(parent, {}), dict):
                raise click.BadParameter(f"{parent} is set twice.", param_hint="--set")
        try:
            is_yaml = text.lstrip().startswith(("{", "[", '"', "'")) or not re.search(r"[\s:#]", text.strip())
            place[name] = read_document(f"value: {text}".encode(), typed=True)["value"] if is_yaml else text
        except Invalid as invalid:
            raise click.BadParameter(f"{path}: {invalid.detail.partition(': ')[2]}", param_hint="--set") from None
    return top


def _announce(portal: Connection, made: Any, wait: bool, as_json: bool) -> None:
    warn(made["warnings"])
    say(f"Created {made['id']}: {portal.url}/experiments/{made['id']}/", aside=True)
    if wait:
        made = until_final(portal, made["id"], Narrator(except_in=FINAL), "experiment")
    _report(made, as_json, is_awaited=wait)


def _report(found: Any, as_json: bool, *, is_awaited: bool = False) -> None:
    if as_json:
        print_json(found)
    else:
        say(f"{found['id']} {found['state']}: {found['reason']}")
        if is_awaited and found["best_trial"]:
            say(json.dumps(found["best_trial"]["hyperparameters"]))
    if is_awaited and found["state"] != "succeeded":
        sys.exit(1)


COMMANDS = [experiment]
