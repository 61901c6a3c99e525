"""Hyperparameter searches."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.approvals import comment_option, confirmed_revision, yes_option
from turnwell.cli.confirming import can_ask
from turnwell.cli.fields import as_mapping
from turnwell.cli.files import FILE, read_file
from turnwell.cli.following import until_final
from turnwell.cli.options import CODE, first, limit_option, ordering_option, search_option, wait_option
from turnwell.cli.output import json_option, local_time, print_json, print_rows, print_table, say, warn
from turnwell.cli.portal import client, usual_project
from turnwell.cli.submitting import send_code
from turnwell.errors import Refusal
from turnwell.quantities import format_count
from turnwell.wording import ERASED_WITH_WORK

if TYPE_CHECKING:
    from turnwell import Client

_id = click.argument("key", metavar="ID")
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
    """Search for hyperparameters. The file is in Determined's format."""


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
    trials, slots = format_count(found["trials"], "trial"), format_count(found["slots_per_trial"], "GPU")
    pool = f" in pool {found['pool']}" if found["pool"] else ""
    say(f"{found['searcher']}: {trials} of {slots} each{pool}, up to {found['max_concurrent_trials']} at a time.")
    for length, count in found.get("trials_ending_at", {}).items():
        say(f"  about {format_count(count, 'trial')} to {length}")
    for point in found.get("hyperparameters", [])[:_SHOWN]:
        say(f"  {json.dumps(point)}")
    if len(found.get("hyperparameters", [])) > _SHOWN:
        say("  ... --json shows them all.")


@experiment.command()
@click.argument("path", metavar="FILE", type=FILE)
@click.argument("code", metavar="[CODE_DIR]", type=CODE, required=False)
@click.option("--project", help="Default: the file's, TURNWELL_PROJECT, or your profile's.")
@_set
@wait_option
@json_option
def create(
    path: str, code: Path | None, project: str | None, changes: tuple[str, ...], wait: bool, as_json: bool
) -> None:
    """Start an experiment. CODE_DIR is sent along, and is where each trial starts."""
    config, portal = _config(path, changes)[0], client()
    if not project and (usual := usual_project(portal)):
        try:
            portal.experiments.dry_run(config)
        except Refusal:  # which is told below, unless the file only names no project
            project = None if "project" in map(str.lower, config) else usual
    sent = send_code(portal, code, portal.experiments.dry_run(config, project=project).project) if code else None
    _announce(portal, portal.experiments.create(config, sent, project=project), wait, as_json)


@experiment.command()
@_id
@_set
@click.option("--code", type=CODE, help="Other code. Without it, the original's.")
@wait_option
@json_option
def fork(key: str, changes: tuple[str, ...], code: Path | None, wait: bool, as_json: bool) -> None:
    """Start a new search from an experiment's settings, with changes."""
    portal, config = client(), as_mapping(changes, typed=True, hint="--set")
    sent = send_code(portal, code, portal.experiments.get(key).project) if code else None
    _announce(portal, portal.experiments.fork(key, config, sent), wait, as_json)


@experiment.command("list")
@click.option("--project")
@click.option("--state")
@search_option
@ordering_option
@limit_option
@json_option
def list_experiments(limit: int, as_json: bool, **filters: str | None) -> None:
    """List experiments, the newest first."""
    columns = {name.upper(): name for name in ("id", "name", "project", "searcher", "state")}
    columns |= {"FAILED": "failed_trials", "REASON": "reason"}
    rows = first(client().experiments, limit, **filters)
    print_rows(rows, columns, as_json, "No experiments. `turnwell experiment create FILE` starts one.")


@experiment.command()
@_id
@json_option
def show(key: str, as_json: bool) -> None:
    """Show an experiment and its best trial."""
    found = client().experiments.get(key)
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
    columns = {
        "TRIAL": "number",
        "ID": "id",
        "STATE": "state",
        "METRIC": lambda row: rounded(row["metric"]),
        "PROGRESS": lambda row: rounded(row["progress"]),
        "HYPERPARAMETERS": lambda row: json.dumps(row["hyperparameters"]),
    }
    print_rows(client().experiments.trials(key), columns, as_json, "It has no trials.")


@experiment.command("wait")
@_id
@json_option
def await_end(key: str, as_json: bool) -> None:
    """Wait for its end, and exit 1 unless it succeeded, which takes a trial with a result."""
    _report(until_final(client().experiments, key, "experiment"), as_json, is_awaited=True)


@experiment.command()
@_id
def delete(key: str) -> None:
    """Delete one that has ended, with all that its trials have stored.

    That is their logs, metrics, checkpoints, artifacts and outputs. Registered model versions stay.
    """
    client().experiments.delete(key)
    say(f"Experiment {key} is deleted, with its trials' {ERASED_WITH_WORK}.")


@experiment.command()
@_id
@comment_option
@yes_option
@json_option
def approve(key: str, comment: str, yes: bool, as_json: bool) -> None:
    """Approve all of it. On a terminal, this shows the request and asks first."""
    portal = client()
    revision = None
    if not yes and can_ask() and portal.experiments.get(key).state == "awaiting_approval":
        revision = confirmed_revision(portal, portal.experiments.trials(key)[0].id)
    _report(portal.experiments.approve(key, comment, revision=revision), as_json)


def _add_action(action: str, about: str, *, with_comment: bool = False) -> None:
    @experiment.command(action, help=about)
    @_id
    @json_option
    def act(key: str, as_json: bool, **decision: str) -> None:
        _report(getattr(client().experiments, action)(key, **decision), as_json)

    if with_comment:
        act.params.append(click.Option(["-m", "--comment"], default="", help="For the requester."))


_add_action("pause", "Stop its trials. They go on from their checkpoints when it is resumed.")
_add_action("resume", "Let a paused experiment go on.")
_add_action("cancel", "End it, and all its trials.")
_add_action("reject", "Reject it.", with_comment=True)
_add_action("revoke", "Take its approval back, which stops all its trials.", with_comment=True)


def rounded(value: float | str | None) -> str | None:
    return value if value is None or isinstance(value, str) else f"{value:.6g}"


def _config(path: str, changes: tuple[str, ...]) -> tuple[Any, Any]:
    from turnwell.experiments.config import ExperimentConfig, changed

    document = read_file(path, typed=True)
    document = (
        changed(document, as_mapping(changes, typed=True, hint="--set")) if isinstance(document, dict) else document
    )
    return document, ExperimentConfig.parse(document)


def _announce(portal: "Client", made: Any, wait: bool, as_json: bool) -> None:
    warn(made["warnings"])
    say(f"Created {made['id']}: {portal.url}/experiments/{made['id']}/", aside=True)
    if wait:
        made = until_final(portal.experiments, made["id"], "experiment")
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
