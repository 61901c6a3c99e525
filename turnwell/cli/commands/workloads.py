"""Lists, shows and controls workloads."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from turnwell.cli.batches import act_on_many, change_states, format_status, workloads_argument
from turnwell.cli.fields import parse_label_options
from turnwell.cli.options import (
    comment_option,
    workload_argument,
)
from turnwell.cli.output import (
    Columns,
    format_queue_position,
    json_option,
    local_time,
    print_json,
    print_line,
    print_note,
    print_result,
    print_rows,
    print_table,
    print_warnings,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.steps import format_prerequisite
from turnwell.wording import ERASED_WITH_WORK

if TYPE_CHECKING:
    from turnwell.records import Approval, Attempt, Workload

LAUNCHER = "launcher"
MAX_DECIDERS_SHOWN = 8
MAX_ATTEMPTS_SHOWN = 20
MAX_TIMELINE_SHOWN = 100


class WorkerType(click.ParamType):
    """A worker's number, or one of the given words."""

    name = "worker"

    def __init__(self, *words: str) -> None:
        self.words = words

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not (value.isdecimal() or value.lower() in self.words):
            self.fail(f"{value!r} is not a worker's number, nor {' or '.join(self.words)}.", param, ctx)
        return value.lower()


def print_workload_status(workload: Workload, as_json: bool) -> None:
    print_result(workload, format_status(workload), as_json)
    if not as_json and workload.tool_url and workload.state in ("awaiting_approval", "queued", "starting"):
        print_note(f"Once it runs, open {workload.tool_url}")


def describe_pending_change(approval: Approval) -> Iterator[str]:
    """Who can decide a change, and until when. For a new request, the workload's reason already says that."""
    if approval.deciders:
        names = ", ".join(approval.deciders[:MAX_DECIDERS_SHOWN])
        others = ", and others" if len(approval.deciders) > MAX_DECIDERS_SHOWN else ""
        yield f"It can be decided by {names}{others}."
    if approval.expires_at:
        yield f"It expires at {local_time(approval['expires_at'])}."


def total_gpus(workload: Workload) -> float:
    return workload.resources.gpus * workload.workers


def launcher_command(workload: Workload) -> str:
    launcher = workload.launcher or {}
    return shlex.join(launcher.get("command", []) + launcher.get("args", []))


@click.command()
@workload_argument
@click.option("--as-file", is_flag=True, help="Print the workload as a workload file, for `turnwell submit -f`.")
@json_option
def show(workload_id: str, as_file: bool, as_json: bool) -> None:
    """Show a workload, its attempts and its timeline."""
    portal = get_client()
    if as_file:
        from turnwell.documents import write_document

        document = portal.workloads.document(workload_id)
        click.echo(json.dumps(document, indent=2) + "\n" if as_json else write_document(document), nl=False)
        return
    workload = portal.workloads.get(workload_id)
    if as_json:
        print_json(workload)
        return
    print_table(["", ""], ([label, value] for label, value in _summary(workload).items() if value))
    _print_script("SCRIPT", workload.script)
    _print_script("LAUNCHER'S SCRIPT", (workload.launcher or {}).get("script"))
    if workload.attempts:
        click.echo()
        columns: Columns = {
            "ATTEMPT": "number",
            "NODES": lambda attempt: " ".join(attempt.nodes),
            "STARTED": time_column("started_at"),
            "ENDED": time_column("ended_at"),
            "OUTCOME": _format_outcome,
            "EXIT CODE": "exit_code",
        }
        attempts = workload.attempts
        print_rows(attempts[-MAX_ATTEMPTS_SHOWN:], columns)
        if len(attempts) > MAX_ATTEMPTS_SHOWN:
            print_note(f"These are the latest {MAX_ATTEMPTS_SHOWN} of {len(attempts):,} attempts. --json has them all.")
    click.echo()
    timeline = portal.workloads.timeline(workload, last=MAX_TIMELINE_SHOWN + 1)
    rows = ([local_time(entry["at"]), entry.message] for entry in timeline[-MAX_TIMELINE_SHOWN:])
    print_table(["TIME", "EVENT"], rows)
    if len(timeline) > MAX_TIMELINE_SHOWN:
        command = f"turnwell api GET workloads/{workload.id}/events/"
        print_note(f"These are the latest {MAX_TIMELINE_SHOWN} entries. `{command}` leads to the others.")


def _format_outcome(attempt: Attempt) -> str | None:
    if attempt.outcome and attempt.moved_to:
        return f"moved to {' '.join(dict.fromkeys(attempt.moved_to))}"
    return attempt.outcome


def _summary(workload: Workload) -> dict[str, object]:
    """The lines of `show`, by their labels. An empty value is not printed."""
    return {
        "id": workload.id,
        "name": workload.name,
        "state": workload.state,
        "reason": workload.reason,
        "advice": workload.advice,
        "queue": format_queue_position(workload),
        "tasks": workload.is_array and f"`turnwell list --array {workload.id}` lists them.",
        "task": workload.get("array_index") is not None and f"{workload.array}_{workload.array_index}",
        "parameters": shlex.join(f"{name}={value}" for name, value in workload.get("parameters", {}).items()),
        "project": workload.project,
        "requester": workload.requester,
        "labels": ", ".join(f"{key}={value}" for key, value in (workload.get("labels") or {}).items()),
        "pool": workload.pool,
        "image": workload.image,
        "args" if workload.script else "command": shlex.join(workload.command + workload.args),
        "gpus": str(total_gpus(workload)),
        "gpu memory": workload.resources.get("gpu_memory"),
        "within": workload.get("within"),
        "priority": workload.priority,
        "preemptions": workload.preemptions,
        "moves": workload.moves,
        "time limit": workload.time_limit,
        "grace period": workload.grace_period,
        "retry of": workload.retry_of,
        "resume from": workload.resume_from,
        "after": ", ".join(format_prerequisite(entry.to_dict()) for entry in workload.after),
        "inputs": ", ".join(workload.inputs),
        "change": _format_pending_change(workload.approval),
        "revision": workload.revision if workload.approval else None,
        "launcher": launcher_command(workload),
        "open": workload.tool_url,
        "data": ", ".join(f"{source} {path}".strip() for source, path in workload.data_paths.items()),
        "credentials": ", ".join(workload.chosen_credentials),
        "share": ", ".join(workload.share),
        "commits": ", ".join(f"{source} {commit}" for source, commit in workload.commits.items()),
        "warning": " ".join(warning for warning in workload.warnings if warning not in workload.reason),
        "outputs": "none" if workload.outputs == [] else ", ".join(workload.outputs or []),
    }


def _format_pending_change(approval: Approval | None) -> str:
    if not (approval and approval.pending_change):
        return ""
    wanted = [f"{field.replace('_', ' ')} {value or 'none'}" for field, value in approval.pending_change.items()]
    return " ".join([f"Waiting for approval: {', '.join(wanted)}.", *describe_pending_change(approval)])


def _print_script(title: str, script: str | None) -> None:
    if script:
        click.echo()
        print_line("\n".join([title, *script.splitlines()]))


@click.command()
@workloads_argument
@comment_option
@json_option
def cancel(workload_ids: tuple[str, ...], comment: str, as_json: bool) -> None:
    """Withdraw requests, or stop workloads.

    If one is refused, the others are still cancelled, and the exit status is 1.
    """
    change_states("cancel", workload_ids, as_json, comment=comment)


@click.command()
@workloads_argument
@comment_option
@json_option
def pause(workload_ids: tuple[str, ...], comment: str, as_json: bool) -> None:
    """Stop workloads until they are resumed."""
    change_states("pause", workload_ids, as_json, comment=comment)


@click.command()
@workloads_argument
@json_option
def resume(workload_ids: tuple[str, ...], as_json: bool) -> None:
    """Put paused workloads back in the queue."""
    change_states("resume", workload_ids, as_json)


@click.command("keep-running")
@workload_argument
@json_option
def keep_running(workload_id: str, as_json: bool) -> None:
    """Keep idle work from being stopped.

    This is for an idle workspace, and for work whose GPUs are idle.
    """
    print_workload_status(get_client().workloads.keep_running(workload_id), as_json)


@click.command()
@workload_argument
@click.option("--time-limit", help="The new time limit, such as 8h, or none.")
@click.option("--priority", help="The new priority: low, normal or high.")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="A label to set. KEY= removes it.")
@json_option
def change(workload_id: str, labels: tuple[str, ...], as_json: bool, **options: str | None) -> None:
    """Change a workload's time limit, priority or labels.

    The change must be within the project's policy, and may need approval. Labels need none, and can also be corrected
    after the end. Attempts that began before this month keep theirs.
    """
    fields: dict[str, object] = {
        name: None if value.lower() == "none" else value for name, value in options.items() if value
    }
    if labels:
        fields["labels"] = parse_label_options(labels)
    if not fields:
        raise click.UsageError("Give --time-limit, --priority or --label.")
    workload = get_client().workloads.update(workload_id, **fields)
    print_workload_status(workload, as_json)
    if workload.approval and workload.approval.pending_change:
        print_note(f"The change waits for approval: {workload.approval.reason}.")
        for line in describe_pending_change(workload.approval):
            print_note(line)
        print_warnings(workload.warnings)
    elif labels:
        print_warnings(workload.warnings)


@click.command()
@workload_argument
@click.argument("names", nargs=-1, metavar="[EMAIL|project]...")
def share(workload_id: str, names: tuple[str, ...]) -> None:
    """Say who else may get inside your workload.

    Name people by their email address, or write the word project for all its members. With no names, the workload is
    private again.
    """
    workload = get_client().workloads.share(workload_id, names)
    if names:
        print_line(f"{workload.id} is shared with {', '.join(workload.share)}.")
    else:
        print_line(f"{workload.id} is private.")


@click.command()
@workloads_argument
def delete(workload_ids: tuple[str, ...]) -> None:
    """Delete ended workloads, with all that they have stored.

    That is their logs, metrics, checkpoints, artifacts and outputs, and a workspace's home folder.
    Registered model versions stay.
    """
    deleted = f"is deleted, with its {ERASED_WITH_WORK}, and any home folder."
    if len(workload_ids) == 1:
        get_client().workloads.delete(workload_ids[0])
        print_line(f"{workload_ids[0]} {deleted}")
        return
    for result in act_on_many("delete", workload_ids):
        print_line(f"{result.id} {deleted}")
