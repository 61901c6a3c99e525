"""Nodes, maintenance windows, and the Jobs of which the portal has no record."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.options import MAX_PAGE_SIZE, TIME_FORMAT_HELP, combine_options, given_options, numeric_id_argument
from turnwell.cli.output import (
    Columns,
    field_columns,
    json_option,
    print_json,
    print_line,
    print_note,
    print_result,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Impact, Window

PERIOD_COLUMNS: Columns = {
    "STATE": "state",
    "START": time_column("starts_at"),
    "END": time_column("ends_at"),
    "WHY": "reason",
}

_window_options = combine_options(
    click.argument("nodes", nargs=-1, metavar="[NODE]..."),
    click.option("--pool", help="The pool. If no nodes are named, the window covers all of it."),
    click.option("--dry-run", is_flag=True, help="Say what the window would do, and do nothing."),
    click.option("--wait", is_flag=True, help="Return only once none of Turnwell's work is left on the nodes."),
    click.option("--starts", "starts_at", help=f"When the window starts. {TIME_FORMAT_HELP} Default: now."),
    click.option("--ends", "ends_at", help=f"When the window ends. {TIME_FORMAT_HELP} Default: when you end it."),
    click.option("--reason", help="The reason for the maintenance."),
    json_option,
)


@click.command()
@json_option
def nodes(as_json: bool) -> None:
    """List nodes, with their pool and condition."""
    columns: Columns = {
        **field_columns("name", "pool", "condition"),
        "GPUS": lambda node: node.capacity.gpus if node.capacity else None,
        "UNHEALTHY": lambda node: node.unhealthy_gpus or None,
    }
    rows = sorted(get_client().nodes.list(page_size=MAX_PAGE_SIZE), key=lambda node: node.name)
    if any(node.get("slices") for node in rows):
        columns = {
            **columns,
            "SLICES": lambda node: ", ".join(f"{one['count']} x {one['name']}" for one in node.slices),
        }
    print_rows(rows, columns, as_json, if_empty="There are no nodes.")


@click.group()
def maintenance() -> None:
    """Drain nodes or pause a pool, now or in a window."""


@maintenance.command()
@_window_options
def drain(**options: Any) -> None:
    """Drain nodes or a pool: stop what runs there, queue it again, and start nothing."""
    _open_window(drain=True, **options)


@maintenance.command()
@_window_options
def pause(**options: Any) -> None:
    """Pause nodes or a pool: start nothing there, and let what runs go on."""
    _open_window(drain=False, **options)


def _open_window(*, dry_run: bool, wait: bool, as_json: bool, **options: Any) -> None:
    if not (options["nodes"] or options["pool"]):
        raise click.UsageError("Name some nodes, or give --pool.")
    portal = get_client()
    fields = given_options(options)
    impact = portal.maintenance.dry_run(**fields)
    if dry_run or not as_json:
        _print_impact(impact, as_json)
    if dry_run:
        return
    window = portal.maintenance.create(**fields)
    _print_window(window, as_json)
    if wait:
        _wait_until_empty(portal, window.id)


def _wait_until_empty(portal: Client, window_id: str) -> None:
    from turnwell.sdk.following import poll

    def fetch() -> tuple[Window, Impact]:
        return portal.maintenance.get(window_id), portal.maintenance.impact(window_id)

    last_note = None
    for window, impact in poll(fetch):
        remaining = len(impact.stops) + len(impact.goes_on)
        if window.state in ("ended", "cancelled"):
            raise click.ClickException(f"The window is {window.state}, and was not seen to be empty.")
        if window.state == "active" and not remaining:
            print_note("None of Turnwell's work is left there.")
            return
        note = f"Waiting for {format_count(remaining, 'workload') if window.state == 'active' else 'its start'}."
        if note != last_note:
            print_note(note)
            last_note = note


@maintenance.command("list")
@json_option
def list_windows(as_json: bool) -> None:
    """List maintenance windows, the newest first."""
    columns: Columns = {
        **field_columns("id", "pool"),
        "NODES": lambda window: " ".join(window.nodes) or "all",
        "HOW": _format_mode,
        **PERIOD_COLUMNS,
    }
    print_rows(get_client().maintenance.list(), columns, as_json, if_empty="There are no windows.")


@maintenance.command("show")
@numeric_id_argument("window_id")
@json_option
def show_window(window_id: str, as_json: bool) -> None:
    """Say what a window does to the work that is on its nodes now."""
    _print_impact(get_client().maintenance.impact(window_id), as_json)


@maintenance.command("end")
@numeric_id_argument("window_id")
@json_option
def end_window(window_id: str, as_json: bool) -> None:
    """End a window and put its nodes back in use, or cancel a window that has not begun."""
    _print_window(get_client().maintenance.end(window_id), as_json)


def _format_mode(window: Window) -> str:
    if window.automatic:
        return "set aside"
    return "drain" if window.drain else "pause"


def _print_window(window: Window, as_json: bool) -> None:
    print_result(window, f"Window {window.id} is {window.state}.", as_json)


def _print_impact(impact: Impact, as_json: bool) -> None:
    if as_json:
        print_json(impact)
        return
    for effect in impact.effects:
        print_line(effect)
    print_rows(impact.stops, {**field_columns("id", "name", "project"), "OWNER": "requester", "GPUS": "gpus"})


@click.group("unknown-job")
def unknown_job() -> None:
    """Find Jobs of which the portal has no record.

    There can be such Kubernetes Jobs after the portal is restored from a backup.
    """


@unknown_job.command("list")
@json_option
def list_unknown_jobs(as_json: bool) -> None:
    """List the unknown Jobs, with the GPUs and nodes that they hold."""
    columns: Columns = {
        **field_columns("id", "name", "cluster", "namespace", "workload", "state", "gpus"),
        "NODES": lambda job: " ".join(job.nodes) or None,
        "MADE": time_column("created_at"),
    }
    print_rows(get_client().unknown_jobs.list(), columns, as_json, if_empty="There are no unknown Jobs.")


@unknown_job.command("delete")
@numeric_id_argument("job_id")
def delete_unknown_job(job_id: str) -> None:
    """Delete an unknown Job. What runs in it is stopped, and its output is lost."""
    jobs = get_client().unknown_jobs
    job = jobs.get(job_id)
    jobs.delete(job)
    print_line(f"Job {job.name} is deleted. It is listed until its pods have gone.")
