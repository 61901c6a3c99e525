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
from turnwell.cli.files import FILE, naming_file, read_file
from turnwell.cli.output import json_option, print_json, print_line, print_note, print_table
from turnwell.cli.portal import connection_of, get_client
from turnwell.errors import Invalid, Refusal
from turnwell.quantities import format_count, parse_duration_or_zero

if TYPE_CHECKING:
    from portal.simulator.figures import LeftOutJob, ReplayFigures
    from portal.simulator.jobs import JobRow
    from portal.simulator.nodes import NodeRow
    from portal.simulator.replay import Replay
    from portal.simulator.site import SimulatedSite
    from portal.simulator.usage import RecordedUsage
    from portal.sitefile.specs import SiteFile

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
@click.option("--nodes", "nodes_path", type=FILE, help="The CSV file of nodes, with their sizes and labels.")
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
    nodes_path: str | None,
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
    input_paths = [site_path, nodes_path, jobs_path]
    if input_paths.count("-") > 1:
        raise click.UsageError("Only one of --site, --nodes and --jobs can be standard input.")
    _check_output_paths(inputs=input_paths, outputs=[runs_path, html_path])
    if history:
        inputs = _read_history(site_path, nodes_path, history)
    else:
        assert site_path
        assert jobs_path
        inputs = _read_files(site_path, nodes_path, jobs_path)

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


def _read_files(site_path: str, nodes_path: str | None, jobs_path: str) -> _Inputs:
    from portal.simulator.jobs import read_jobs
    from portal.simulator.omissions import unlabelled_levels, unreplayed_rules
    from portal.simulator.site import build_site
    from portal.sitefile.specs import parse_site

    site_file = parse_site(read_file(site_path))
    site = build_site([site_file], _read_nodes_file(nodes_path, [site_file]))
    with naming_file(jobs_path):
        jobs = read_jobs(_read_csv_bytes(jobs_path))
    return _Inputs(site, jobs, unreplayed_rules(site_file) + unlabelled_levels(site))


def _read_history(site_path: str | None, nodes_path: str | None, history: str) -> _Inputs:
    from portal.simulator.descriptions import describe_listed_nodes, describe_site_changes
    from portal.simulator.jobs import read_jobs
    from portal.simulator.nodes import read_nodes
    from portal.simulator.omissions import unlabelled_levels, unreplayed_changes
    from portal.simulator.site import build_site
    from portal.simulator.usage import RecordedUsage
    from portal.sitefile.specs import parse_site

    changes = [parse_site(read_file(site_path))] if site_path else []
    portal = connection_of(get_client())
    present = parse_site(portal.call("GET", "history/site/"))
    nodes = _read_nodes_file(nodes_path, [present, *changes])
    real_nodes = []
    if any(pool.topology for pool in present.pools):
        with portal.stream("GET", "history/nodes/", None, {}) as response:
            real_nodes = read_nodes(response.read(), [pool.name for pool in present.pools])
    with portal.stream("GET", "history/jobs/", None, {"last": history}) as response:
        jobs_file = response.read()
    site = build_site([present, *changes], nodes, real_nodes=real_nodes)
    return _Inputs(
        site=site,
        jobs=read_jobs(jobs_file),
        not_replayed=(unreplayed_changes(changes[0], present) if changes else []) + unlabelled_levels(site),
        baseline=build_site([present], real_nodes=real_nodes) if changes or nodes else None,
        usage=RecordedUsage.of_history(jobs_file, response.headers),
        changes=describe_listed_nodes(nodes, site) + (describe_site_changes(changes[0], present) if changes else []),
    )


def _read_nodes_file(path: str | None, site_files: "list[SiteFile]") -> "list[NodeRow]":
    from portal.simulator.nodes import read_nodes

    if not path:
        return []
    with naming_file(path):
        nodes = read_nodes(_read_csv_bytes(path), [pool.name for file in site_files for pool in file.pools])
        if not nodes:
            raise Invalid.at("", "The file lists no node. Add a line for each, under the header.")
    return nodes


def _read_csv_bytes(path: str) -> bytes:
    from portal.simulator.csv_file import MAX_BYTES

    with click.open_file(path, "rb") as file:
        return file.read(MAX_BYTES + 1)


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
