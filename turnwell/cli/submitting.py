"""Asking for a workload: from a file, from a template, or again."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from turnwell.cli.fields import workload_with
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.following import until_final
from turnwell.cli.options import CODE, id_argument, wait_option
from turnwell.cli.output import json_option, print_json, print_rows, say, standing, warn
from turnwell.cli.portal import client
from turnwell.cli.workloads import report
from turnwell.quantities import format_count, format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Code, Forecast, Workload

_LARGE = 100 * 2**20

set_option = click.option(
    "--set",
    "changes",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Set a field, such as env.LR=0.01 or resources.gpus=2. Without =, take it away.",
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Say whether it would start, borrow or wait, and submit nothing."
)
_resume_option = click.option(
    "--resume", is_flag=True, help="Start with its checkpoints and outputs, and not from the beginning."
)


def _change_options(command: Callable[..., None]) -> Callable[..., None]:
    about = "A folder to send along, without what its ignore files name; or a tar or zip."
    return set_option(click.option("--code", type=CODE, help=about)(command))


@click.command()
@click.option("-f", "--file", "path", type=FILE, help="The workload file; - is standard input.")
@click.option("--template", help="Start from this template.")
@_change_options
@wait_option
@dry_run_option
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
    document = workload_with(read_mapping(path), [*([f"template={template}"] if template else []), *changes])
    portal = client()
    if dry_run:
        tell_forecast(portal.workloads.dry_run(document), as_json)
        return
    sent = send_code(portal, code, portal.workloads.dry_run(document).project) if code else None
    _announce(portal, portal.workloads.submit(document, code=sent), wait, as_json)


@click.command()
@id_argument
@_resume_option
@wait_option
@json_option
def retry(workload_id: str, resume: bool, wait: bool, as_json: bool) -> None:
    """Ask again for a workload that has ended."""
    portal = client()
    _announce(portal, portal.workloads.retry(workload_id, resume=resume), wait, as_json)


@click.command()
@id_argument
@_change_options
@_resume_option
@wait_option
@json_option
def rerun(
    workload_id: str, changes: tuple[str, ...], code: Path | None, resume: bool, wait: bool, as_json: bool
) -> None:
    """Run a workload again with changes."""
    portal, fields = client(), workload_with({}, changes)
    sent = send_code(portal, code, fields.get("project") or portal.workloads.get(workload_id).project) if code else None
    _announce(portal, portal.workloads.rerun(workload_id, fields, code=sent, resume=resume), wait, as_json)


@click.command("wait")
@id_argument
@json_option
def await_end(workload_id: str, as_json: bool) -> None:
    """Wait for a workload's end. Exit 1 unless it succeeded."""
    _report_end(until_final(client().workloads, workload_id), as_json)


@click.command(hidden=True)
@json_option
def templates(as_json: bool) -> None:
    """List the templates that you can start from."""
    columns = {"NAME": "name", "TITLE": "title", "SETS": lambda row: ", ".join(row["workload"])}
    print_rows(client().templates.list(), columns, as_json, "There are no templates.")


def tell_forecast(forecast: "Forecast", as_json: bool) -> None:
    warn(forecast.get("warnings") or [])
    if as_json:
        print_json(forecast)
    else:
        say(f"{forecast.reason} {standing(forecast)}".strip())


def send_code(portal: "Client", source: Path, project: str) -> "Code":
    from turnwell.packing import sizes_in

    if source.is_dir() and (total := (sizes := sizes_in(source)).total()) > _LARGE:
        largest = ", ".join(f"{name} ({format_file_size(size)})" for name, size in sizes.most_common(3))
        warn([f"Packing {format_file_size(total)}, mostly {largest}. What .turnwellignore names is left out."])
    sent = portal.workloads.send_code(source, project)
    say(f"Sent {format_count(sent.files, 'file')}, {format_file_size(sent.size)}.", aside=True)
    return sent


def say_submitted(portal: "Client", workload: "Workload") -> None:
    say(f"Submitted {workload.id}: {portal.url}/workloads/{workload.id}/", aside=True)


def say_how_it_starts(workload: "Workload") -> None:
    warn(workload.warnings)
    if workload.resume_from and not any(workload.resume_from in warning for warning in workload.warnings):
        say(f"It starts with the checkpoints and outputs of {workload.resume_from}.", aside=True)


def _announce(portal: "Client", workload: "Workload", wait: bool, as_json: bool) -> None:
    say_how_it_starts(workload)
    if wait:
        say_submitted(portal, workload)
        _report_end(until_final(portal.workloads, workload.id), as_json)
    else:
        report(workload, as_json)


def _report_end(workload: "Workload", as_json: bool) -> None:
    report(workload, as_json)
    if workload.state != "succeeded":
        sys.exit(1)


COMMANDS = [submit, await_end, retry, rerun, templates]
