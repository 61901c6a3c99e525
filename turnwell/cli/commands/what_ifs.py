"""`turnwell what-if`, which has the portal replay its past with other quotas or more nodes."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.fields import parse_fields
from turnwell.cli.files import FILE, read_mapping
from turnwell.cli.options import TIME_FORMAT_HELP, given_options, limit_option, list_up_to, numeric_id_argument
from turnwell.cli.output import (
    Columns,
    json_option,
    local_time,
    print_json,
    print_line,
    print_note,
    print_result,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.quantities import format_duration

if TYPE_CHECKING:
    from turnwell.records import ProjectOutcome, WhatIf

_id_argument = numeric_id_argument("what_if_id")
_even_if_changed_option = click.option(
    "--even-if-changed", is_flag=True, help="Go ahead although quotas have changed since the replay."
)


@click.group("what-if")
def what_if() -> None:
    """Replay past work with other quotas or more nodes, and see who gains and who loses."""


@what_if.command()
@click.argument("changes", nargs=-1, metavar="[CHANGE]...")
@click.option("-f", "--file", "path", type=FILE, help="The changes as a site file, or - for standard input.")
@click.option("--last", metavar="TIME", help="How much to replay, such as 30d. Default: 7d.")
@click.option("--since", help=f"The period's start, in place of --last. {TIME_FORMAT_HELP}")
@click.option("--until", help=f"The period's end. {TIME_FORMAT_HELP} Default: now.")
@click.option("--last-quarter", is_flag=True, default=None, help="Replay the last calendar quarter, in place of those.")
@click.option("--department", help="The branch that the answer is about. Default: all that you administer.")
@click.option("--no-wait", is_flag=True, help="Print the what-if's id, and do not wait for its answer.")
@json_option
def run(changes: tuple[str, ...], path: str | None, no_wait: bool, as_json: bool, **options: Any) -> None:
    """Replay a period with a change, and show the answer. Nothing is changed.

    A CHANGE is pool.NAME.nodes=COUNT, pool.NAME.more_gpus=COUNT, or project.NAME.POOL.FIELD=VALUE or the same for a
    department. FIELD is guaranteed, limit, weight or rank.
    """
    if bool(changes) == bool(path):
        raise click.UsageError("Give the changes, such as project.vision.h100.guaranteed=16, or else --file.")
    document = read_mapping(path) if path else _parse_changes(changes)
    collection = get_client().what_ifs
    started = collection.create(**document | given_options(options))
    if no_wait:
        print_result(started, started.id, as_json)
        return
    print_note(f"What-if {started.id} is being replayed. It carries on if you stop waiting.")
    with click.progressbar(length=100, file=sys.stderr, hidden=not sys.stderr.isatty(), show_eta=False) as bar:
        answered = collection.wait(started, on_progress=lambda percent: bar.update(percent - bar.pos))
    _print_report(answered, as_json)


@what_if.command("list")
@limit_option
@json_option
def list_what_ifs(limit: int, as_json: bool) -> None:
    """List what-ifs, the newest first."""
    columns: Columns = {
        "ID": "id",
        "ASKED": time_column("created_at"),
        "STATE": "state",
        "CHANGE": lambda row: "; ".join(row.changes),
        "CONCLUSION": lambda row: row.conclusion or row.error or None,
    }
    print_rows(list_up_to(get_client().what_ifs, limit), columns, as_json, if_empty="There are no what-ifs.")


@what_if.command()
@_id_argument
@json_option
def show(what_if_id: str, as_json: bool) -> None:
    """Show a what-if's answer, or how far its replay is."""
    _print_report(get_client().what_ifs.get(what_if_id), as_json)


@what_if.command()
@_id_argument
@_even_if_changed_option
@json_option
def apply(what_if_id: str, even_if_changed: bool, as_json: bool) -> None:
    """Make the change that a what-if has tried."""
    applied = get_client().what_ifs.apply(what_if_id, even_if_changed=even_if_changed)
    print_result(applied, "The change is made.", as_json)
    _print_next_steps(applied)


@what_if.command()
@_id_argument
@click.option("--justification", default="", help="Why, for those who decide.")
@_even_if_changed_option
@json_option
def request(what_if_id: str, justification: str, even_if_changed: bool, as_json: bool) -> None:
    """Ask the level above for a what-if's change."""
    asked = get_client().what_ifs.request(what_if_id, justification, even_if_changed=even_if_changed)
    requests = f" Its quota requests: {', '.join(asked.quota_requests)}." if asked.quota_requests else ""
    print_result(asked, f"You have asked for the change.{requests}", as_json)


@what_if.command()
@_id_argument
@json_option
def cancel(what_if_id: str, as_json: bool) -> None:
    """Stop a what-if's replay."""
    print_result(get_client().what_ifs.cancel(what_if_id), f"What-if {what_if_id} is cancelled.", as_json)


@what_if.command()
@_id_argument
def delete(what_if_id: str) -> None:
    """Delete a what-if and its answer."""
    get_client().what_ifs.delete(what_if_id)
    print_line(f"What-if {what_if_id} is deleted.")


def _parse_changes(arguments: tuple[str, ...]) -> dict[str, Any]:
    document = {}
    for kind, entries in parse_fields(arguments, hint="CHANGE").items():
        has_fields = isinstance(entries, dict) and all(isinstance(fields, dict) for fields in entries.values())
        if kind not in ("pool", "department", "project") or not has_fields:
            message = "Write it like pool.h100.nodes=6 or project.vision.h100.guaranteed=16."
            raise click.BadParameter(message, param_hint="CHANGE")
        document[f"{kind}s"] = [
            {**(fields if kind == "pool" else {"quota": fields}), "name": name} for name, fields in entries.items()
        ]
    return document


def _print_report(report: WhatIf, as_json: bool) -> None:
    if as_json:
        print_json(report)
        return
    print_line(f"The work from {local_time(report['since'])} to {local_time(report['until'])}, with this change:")
    for change in report.changes:
        print_line(f"  {change}")
    print_line("")
    answer = report.answer
    if not answer:
        print_line(report.error or f"The replay is {report.state}, at {report.progress}%.")
        return
    if answer.get("waits"):
        print_line(answer.waits)
        print_line("")
    columns: Columns = {
        "PROJECT": "name",
        "VERDICT": "verdict",
        "MEAN WAIT": lambda project: _format_figure(project, "mean_wait_s"),
        "P95 WAIT": lambda project: _format_figure(project, "p95_wait_s"),
        "PREEMPTIONS": lambda project: _format_figure(project, "preemptions"),
        "JOBS": lambda project: _format_figure(project, "jobs"),
    }
    affected = [project for project in answer.projects if project.verdict != "same"]
    if affected:
        print_rows(affected, columns)
        print_line("")
    print_line(f"{report.conclusion} {answer.site_conclusion}".strip())
    for note in filter(None, [answer.explanation, *answer.notes]):
        print_note(note)
    _print_next_steps(report)


def _format_figure(project: ProjectOutcome, field: str) -> str:
    values = project["before"][field], project["after"][field]
    texts = [format_duration(value, parts=2) if field.endswith("_s") else f"{value:,}" for value in values]
    return " -> ".join(dict.fromkeys(texts))


def _print_next_steps(report: WhatIf) -> None:
    for change in report.changed_since:
        print_note(f"Changed since the replay: {change}")
    for advice in report.advice:
        print_note(advice)
    if report.may_apply:
        print_note(f"`turnwell what-if apply {report.id}` makes the change.")
    if report.may_request:
        print_note(f"`turnwell what-if request {report.id}` asks for the part that you may not make.")
