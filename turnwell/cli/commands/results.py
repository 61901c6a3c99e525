"""A workload's metrics, artifacts and checkpoints."""

from __future__ import annotations

import csv
import io
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnwell.cli.batches import workloads_argument
from turnwell.cli.commands.data import FILE_COLUMNS
from turnwell.cli.options import output_folder_option, workload_argument
from turnwell.cli.output import (
    Columns,
    field_columns,
    format_metric,
    json_option,
    print_json,
    print_line,
    print_note,
    print_rows,
    print_table,
    print_warnings,
    printable,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound, Refusal
from turnwell.quantities import format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Checkpoint

MAX_METRICS_IN_TABLE = 6


@click.command()
@workload_argument
@click.argument("name", required=False)
@json_option
def metrics(workload_id: str, name: str | None, as_json: bool) -> None:
    """Show a workload's metrics, or the curve of one.

    Without NAME, every metric is listed with its last value.
    """
    portal = get_client()
    if not name:
        columns: Columns = {
            "METRIC": "name",
            "POINTS": lambda metric: "expired" if metric.expired else metric.count,
            "STEP": "step",
            "VALUE": lambda metric: format_metric(metric.value),
        }
        rows = portal.workloads.metrics(workload_id)
        print_rows(rows, columns, as_json, if_empty="The workload has reported no metrics.")
        return
    curve = portal.workloads.curve(workload_id, name)
    if as_json:
        print_json(curve)
        return
    points = [(step, format_metric(value)) for step, value in curve.points]
    points += [(step, "not finite") for step in curve.not_finite]
    print_table(["STEP", "VALUE"], sorted(points))


@click.command()
@workloads_argument
@click.option("--metric", help="Put the metrics whose names contain this text first.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with up to 100 metrics and all their digits.")
@json_option
def compare(workload_ids: tuple[str, ...], metric: str | None, as_csv: bool, as_json: bool) -> None:
    """Compare workloads or trials.

    Each has a row, with the parameters, arguments, variables and settings that differ, and its metrics' last and best
    values.
    """
    from turnwell.comparison_tables import comparison_columns, comparison_csv_rows

    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    comparison = get_client().workloads.compare(workload_ids, metric=metric)
    if as_json:
        print_json(comparison)
        return
    document = comparison.to_dict()
    if as_csv:
        _print_csv(comparison_csv_rows(document))
    else:
        columns = comparison_columns(document | {"metrics": document["metrics"][:MAX_METRICS_IN_TABLE]})
        cells = [map(format_metric, column.cells) for column in columns]
        print_table(
            [printable(column.name) if column.kind else column.name.upper() for column in columns],
            zip(*cells, strict=True),
        )
        if len(document["metrics"]) > MAX_METRICS_IN_TABLE:
            print_note(f"These are the first {MAX_METRICS_IN_TABLE} metrics. Choose with --metric, or use --csv.")
    print_warnings(comparison.warnings)


def _print_csv(rows: Iterable[Iterable[object]]) -> None:
    """A file or a pipe gets the cells unchanged, in UTF-8. On a terminal, control characters are replaced."""
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    if sys.stdout.isatty():
        print_line("\n".join(text.getvalue().splitlines()))
    else:
        click.echo(text.getvalue().encode(), nl=False)


@click.group()
def artifact() -> None:
    """List and download what was logged through MLflow.

    ID is that of a workload, or of a further MLflow run that it started.
    """


@artifact.command("list")
@workload_argument
@click.argument("folder", default="")
@json_option
def list_artifacts(workload_id: str, folder: str, as_json: bool) -> None:
    """List the artifacts of a workload or a run, at the top or in FOLDER."""
    print_rows(
        get_client().runs.artifacts(workload_id, folder), FILE_COLUMNS, as_json, if_empty="There are no artifacts."
    )


@artifact.command("download")
@workload_argument
@click.argument("path")
@click.argument("target", type=click.Path(), default=".")
@click.option("--overwrite", is_flag=True, help="Replace a local file of the same name.")
def download_artifact(workload_id: str, path: str, target: str, overwrite: bool) -> None:
    """Download the artifact at PATH.

    TARGET is a file, or the folder to put it in. By default it is the current folder.
    """
    file = get_client().runs.download(workload_id, path, target, overwrite=overwrite)
    print_line(f"Downloaded {file}.")


@click.group()
def checkpoint() -> None:
    """List, download and delete checkpoints."""


@checkpoint.command("list")
@click.argument("work_id", metavar="ID")
@json_option
def list_checkpoints(work_id: str, as_json: bool) -> None:
    """List the checkpoints of a workload, or of an experiment."""
    portal = get_client()
    try:
        rows = list(portal.experiments.checkpoints(work_id))
    except NotFound:
        rows = list(portal.checkpoints.list(workload=work_id))
    columns: Columns = {
        **field_columns("id", "name", "workload", "state", "step"),
        "METRIC": lambda row: format_metric(row.metric),
        "SIZE": lambda row: format_file_size(row.size),
        "WRITTEN": time_column("written_at"),
    }
    print_rows(rows, columns, as_json, if_empty="There are no checkpoints.")


@checkpoint.command("download")
@click.argument("any_id", metavar="ID")
@output_folder_option
def download_checkpoint(any_id: str, output: Path) -> None:
    """Download a checkpoint.

    ID is that of a checkpoint, of a workload for its latest one, or of an experiment for its best one.
    """
    portal = get_client()
    chosen = resolve_checkpoint(portal, any_id)
    path = portal.checkpoints.download(chosen.id, output)
    if chosen.state == "incomplete":
        print_warnings([f"Checkpoint {chosen.name} is incomplete, so its files may be half written."])
    print_line(str(path))


@checkpoint.command("delete")
@click.argument("checkpoint_id", metavar="ID")
def delete_checkpoint(checkpoint_id: str) -> None:
    """Delete a checkpoint that is not registered as a model's version."""
    get_client().checkpoints.delete(checkpoint_id)
    print_line(f"Checkpoint {checkpoint_id} is deleted.")


def resolve_checkpoint(portal: Client, any_id: str) -> Checkpoint:
    """The checkpoint with this id, or else that workload's latest, or else that experiment's best."""
    try:
        return portal.checkpoints.get(any_id)
    except NotFound as error:
        no_such_checkpoint = error
    with suppress(NotFound):
        return _latest_checkpoint(any_id, list(portal.checkpoints.list(workload=any_id)))
    try:
        portal.experiments.get(any_id)
    except NotFound:
        raise no_such_checkpoint from None
    return portal.experiments.best_checkpoint(any_id)


def _latest_checkpoint(workload_id: str, checkpoints: list[Checkpoint]) -> Checkpoint:
    """Refuses to guess among names that differ in more than their numbers: the latest could be an optimizer's state."""
    if not checkpoints:
        raise Refusal(f"Workload {workload_id} has no checkpoints.")
    complete = [candidate for candidate in checkpoints if candidate.state != "incomplete"]
    name_patterns = {re.sub(r"\d+", "0", candidate.name) for candidate in complete}
    if len(name_patterns) != 1:
        cause = "checkpoints of several kinds" if complete else "only incomplete checkpoints"
        raise Refusal(f"Workload {workload_id} has {cause}. Give an id from `turnwell checkpoint list {workload_id}`.")
    latest = max(complete, key=lambda candidate: candidate.written_at)
    print_note(f"Using {latest.name}, its latest whole checkpoint.")
    return latest
