"""`turnwell simulate`, which reads its inputs, has `portal/simulator` replay them, and prints the result."""

import math
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, TextIO

import click

from turnwell.ambiguous_numbers import refuse_ambiguous_decimal
from turnwell.cli.files import FILE, read_file
from turnwell.cli.output import json_option, print_json, print_line, print_note, print_table
from turnwell.cli.portal import connection_of, get_client
from turnwell.errors import Invalid, Refusal
from turnwell.quantities import format_count, parse_duration_or_zero

if TYPE_CHECKING:
    from portal.simulator.figures import LeftOutJob, ReplayFigures
    from portal.simulator.jobs import JobRow
    from portal.simulator.replay import Replay
    from portal.simulator.site import SimulatedSite
    from portal.simulator.usage import RecordedUsage

_OUTPUT = click.Path(dir_okay=False, writable=True)
_MAX_REASONS_SHOWN = 10


@dataclass(frozen=True)
class _Inputs:
    site: "SimulatedSite"
    jobs: "list[JobRow]"
    not_replayed: list[str]  # paths in the site file
    baseline: "SimulatedSite | None" = None  # the portal's present site, where the file changes it
    usage: "RecordedUsage | None" = None
    changes: Sequence[str] = ()  # from the baseline, in words


def _parse_seconds(text: str) -> float:
    refuse_ambiguous_decimal(text)
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    return parse_duration_or_zero(text)


@click.command()
@click.option("--site", "site_path", type=FILE, help="The site file. With --history, only the changes to try.")
@click.option("--jobs", "jobs_path", type=FILE, help="The CSV file of jobs to replay.")
@click.option("--history", metavar="TIME", help="Instead of --jobs, replay this much history, such as 30d.")
@click.option("--runs", "runs_path", type=_OUTPUT, help="Write every attempt to this CSV file.")
@click.option("--html", "html_path", type=_OUTPUT, help="Write a report with charts to this HTML file.")
@click.option(
    "--restart-cost",
    type=_parse_seconds,
    metavar="TIME",
    default="300",
    show_default=True,
    help="How much progress a preempted job loses: seconds, or a time such as 5m.",
)
@json_option
def simulate(
    site_path: str | None,
    jobs_path: str | None,
    history: str | None,
    runs_path: str | None,
    html_path: str | None,
    restart_cost: float,
    as_json: bool,
) -> None:
    """Replay jobs through the scheduler, and show how long each project waits."""
    from portal.simulator.conclusion import conclude_comparison, conclude_replay
    from portal.simulator.figures import compute_figures
    from portal.simulator.notes import notes_for_figures
    from portal.simulator.replay import write_runs
    from portal.simulator.usage import compare_with_usage

    if bool(jobs_path) == bool(history) or (jobs_path and not site_path):
        raise click.UsageError("Give --site and --jobs, or --history with or without --site.")
    _check_output_paths(inputs=[site_path, jobs_path], outputs=[runs_path, html_path])
    inputs = _read_inputs(site_path=site_path, jobs_path=jobs_path, history=history)

    result = _replay(inputs.site, inputs.jobs, restart_cost, "Replaying")
    present = result
    figures = compute_figures(result)
    figures["not_replayed"] = inputs.not_replayed
    if inputs.baseline:
        present = _replay(inputs.baseline, inputs.jobs, restart_cost, "Replaying the present site")
        figures["baseline"] = compute_figures(present)
        figures["changes"] = list(inputs.changes)
        figures["conclusion"] = conclude_comparison(figures["baseline"], figures)
    else:
        figures["conclusion"] = conclude_replay(figures)
    if inputs.usage:
        figures["usage"] = compare_with_usage(present, inputs.usage)
    if runs_path:
        with _open_output(runs_path) as file:
            write_runs(result, file)
    if html_path:
        from portal.simulator.report import render_report

        with _open_output(html_path) as file:
            file.write(render_report(result, figures))
    _report_left_out_jobs(figures["left_out"])
    if inputs.baseline and figures["baseline"]["left_out"]:
        jobs = format_count(len(figures["baseline"]["left_out"]), "job")
        print_note(f"The present site could not run {jobs}, so its figures leave that out.")
    _print_figures(figures, as_json=as_json)
    for note in notes_for_figures(figures):
        print_note(note)


def _check_output_paths(*, inputs: list[str | None], outputs: list[str | None]) -> None:
    taken = {os.path.realpath(path) for path in inputs if path}
    for path in filter(None, outputs):
        real_path = os.path.realpath(path)
        if real_path in taken:
            raise click.UsageError(f"{path} is named twice, and would be overwritten. Choose another name.")
        if not os.path.isdir(os.path.dirname(real_path)) and not os.path.exists(path):
            raise Refusal(f"{path} cannot be written: its folder does not exist.")
        taken.add(real_path)


def _read_inputs(*, site_path: str | None, jobs_path: str | None, history: str | None) -> _Inputs:
    from portal.simulator.descriptions import describe_site_changes
    from portal.simulator.jobs import MAX_BYTES, read_jobs
    from portal.simulator.omissions import unreplayed_changes, unreplayed_rules
    from portal.simulator.site import build_site
    from portal.simulator.usage import RecordedUsage
    from portal.sitefile.specs import parse_site

    changes = [parse_site(read_file(site_path))] if site_path else []
    if history:
        portal = connection_of(get_client())
        present = parse_site(portal.call("GET", "history/site/"))
        with portal.stream("GET", "history/jobs/", None, {"last": history}) as response:
            jobs_file = response.read()
        return _Inputs(
            site=build_site([present, *changes]),
            jobs=read_jobs(jobs_file),
            not_replayed=unreplayed_changes(changes[0], present) if changes else [],
            baseline=build_site([present]) if changes else None,
            usage=RecordedUsage.of_history(jobs_file, response.headers),
            changes=describe_site_changes(changes[0], present) if changes else [],
        )
    site = build_site(changes)
    try:
        with click.open_file(jobs_path or "-", "rb") as file:
            return _Inputs(site, read_jobs(file.read(MAX_BYTES + 1)), unreplayed_rules(changes[0]))
    except Invalid as invalid:
        source = "standard input" if jobs_path == "-" else jobs_path
        raise Refusal(f"{source}: {invalid.detail}") from None


def _replay(site: "SimulatedSite", jobs: "list[JobRow]", restart_cost: float, label: str) -> "Replay":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from portal.simulator.replay import run_replay

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task(label, total=len(jobs))
        return run_replay(site, jobs, restart_cost, lambda done: bar.update(task, completed=done))


@contextmanager
def _open_output(path: str) -> Iterator[TextIO]:
    try:
        with open(path, "w", encoding="utf-8", newline="") as file:
            yield file
    except OSError as error:
        raise Refusal(f"{path} cannot be written: {error.strerror}.") from None


def _report_left_out_jobs(jobs: "list[LeftOutJob]") -> None:
    counts = Counter(job["reason"] for job in jobs)
    for reason, count in counts.most_common(_MAX_REASONS_SHOWN):
        first = next(job for job in jobs if job["reason"] == reason)
        more = f" and {count - 1:,} more like it" if count > 1 else ""
        print_note(f"Left out job {first['id']} (line {first['line']}){more}: {reason}")
    if len(counts) > _MAX_REASONS_SHOWN:
        print_note(f"{format_count(len(jobs), 'job')} could never run. --json lists them all.")


def _print_figures(figures: "ReplayFigures", *, as_json: bool) -> None:
    from portal.simulator.notes import describe_replay
    from portal.simulator.table import HEADINGS, table_rows

    if as_json:
        print_json(figures)
        return
    if "usage" in figures:
        print_line(describe_replay(figures))
        for change in figures.get("changes", []):
            print_line(f"  {change}")
        print_line("")
    if not figures["jobs"] and "baseline" not in figures:
        print_line("There was no job to replay.")
    else:
        print_table([heading.upper() for heading in HEADINGS], table_rows(figures))
        print_line("")
        print_line(figures["conclusion"])
