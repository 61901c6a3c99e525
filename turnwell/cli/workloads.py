import shlex
import sys
from itertools import islice
from typing import Any

import click

from turnwell.cli.files import FILE, read_file
from turnwell.cli.following import FINAL, LogPrinter, Narrator, path_of, until_final
from turnwell.cli.output import json_option, local_time, print_json, print_table, say, standing
from turnwell.connection import Connection

id_argument = click.argument("workload_id", metavar="ID")
wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and exit 1 unless it succeeded.")


@click.command()
@click.option("-f", "--file", "path", type=FILE, required=True, help="The workload file; - is standard input.")
@wait_option
@click.option("--dry-run", is_flag=True, help="Say whether it would start, borrow or wait, and submit nothing.")
@json_option
def submit(path: str, wait: bool, dry_run: bool, as_json: bool) -> None:
    """Ask for a workload."""
    if wait and dry_run:
        raise click.UsageError("A dry run has nothing to wait for. Leave out --wait or --dry-run.")
    document, portal = read_file(path), Connection.configured()
    if dry_run:
        forecast = portal.call("POST", "workloads/dry-run/", document)
        if as_json:
            print_json(forecast)
        else:
            say(f"{forecast['reason']} {standing(forecast)}".strip())
        return
    _announce(portal, portal.call("POST", "workloads/", document), wait, as_json)


@click.command()
@id_argument
@wait_option
@json_option
def retry(workload_id: str, wait: bool, as_json: bool) -> None:
    """Ask again for a workload that has ended."""
    portal = Connection.configured()
    _announce(portal, portal.call("POST", path_of(workload_id, "retry")), wait, as_json)


def _announce(portal: Connection, workload: Any, wait: bool, as_json: bool) -> None:
    if wait:
        say(f"Submitted {workload['id']}: {portal.url}/workloads/{workload['id']}/", aside=True)
        workload = until_final(portal, workload["id"], Narrator(except_in=FINAL))
    _report(workload, as_json)
    if wait and workload["state"] != "succeeded":
        sys.exit(1)


def _report(workload: Any, as_json: bool) -> None:
    if as_json:
        print_json(workload)
    else:
        say(f"{workload['id']} {workload['state']}: {workload['reason']}")


@click.command("list")
@click.option("--project")
@click.option("--pool")
@click.option("--state", help="Such as running or awaiting_approval.")
@click.option("--mine", is_flag=True, help="Only those that you asked for.")
@click.option("--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="0 lists them all.")
@json_option
def list_workloads(mine: bool, limit: int, as_json: bool, **filters: str | None) -> None:
    """List workloads, the newest first."""
    portal = Connection.configured()
    filters["requester"] = portal.call("GET", "me/")["name"] if mine else None
    rows = list(islice(portal.each("workloads/", limit=min(limit, 1000) or 1000, **filters), limit or None))
    if as_json:
        print_json(rows)
    elif not rows:
        say("No workloads. `turnwell submit -f FILE` asks for one.", aside=True)
    else:
        print_table(
            ["ID", "NAME", "PROJECT", "POOL", "GPUS", "STATE", "PLACE", "REASON"],
            (
                [
                    row["id"],
                    row["name"],
                    row["project"],
                    row["pool"],
                    _gpus(row),
                    row["state"],
                    _place(row),
                    row["reason"],
                ]
                for row in rows
            ),
        )


def _place(workload: Any) -> int | None:
    return workload["queue"] and workload["queue"]["place"]


def _gpus(workload: Any) -> int:
    return workload["resources"]["gpus"] * workload["workers"]


@click.command()
@id_argument
@json_option
def show(workload_id: str, as_json: bool) -> None:
    """Show a workload, its attempts and its timeline."""
    portal = Connection.configured()
    workload = portal.call("GET", path_of(workload_id))
    if as_json:
        print_json(workload)
        return
    facts = {key: workload[key] for key in ("id", "name", "state", "reason")} | {"queue": standing(workload)}
    facts |= {key: workload[key] for key in ("project", "requester", "pool", "image")}
    facts |= {"command": shlex.join(workload["command"] + workload["args"]), "gpus": str(_gpus(workload))}
    facts |= {key.replace("_", " "): workload[key] for key in ("priority", "time_limit", "grace_period", "retry_of")}
    print_table(["", ""], ([key, value] for key, value in facts.items() if value))
    if workload["attempts"]:
        click.echo()
        print_table(
            ["ATTEMPT", "NODES", "STARTED", "ENDED", "OUTCOME", "EXIT CODE"],
            (
                [
                    attempt["number"],
                    " ".join(attempt["nodes"]),
                    local_time(attempt["started_at"]),
                    local_time(attempt["ended_at"]),
                    attempt["outcome"],
                    attempt["exit_code"],
                ]
                for attempt in workload["attempts"]
            ),
        )
    click.echo()
    events = reversed(list(portal.each(path_of(workload_id, "events"))))
    print_table(["TIME", "EVENT"], ([local_time(event["at"]), event["message"]] for event in events))


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the workload ends.")
@click.option("--attempt", type=click.IntRange(1), help="Default: the latest.")
@click.option("--worker", type=click.IntRange(0), default=0, show_default=True)
def logs(workload_id: str, follow: bool, attempt: int | None, worker: int) -> None:
    """Print a workload's output."""
    portal = Connection.configured()
    printer = LogPrinter(portal, workload_id, attempt, worker)
    if follow:
        until_final(portal, workload_id, printer)
    else:
        printer.print_new()


def _decision(action: str, summary: str) -> click.Command:
    @click.command(action, help=summary)
    @id_argument
    @click.option("-m", "--comment", default="", help="Shown to the requester, and kept in the audit log.")
    @json_option
    def decide(workload_id: str, comment: str, as_json: bool) -> None:
        _report(Connection.configured().call("POST", path_of(workload_id, action), {"comment": comment}), as_json)

    return decide


def _control(action: str, summary: str) -> click.Command:
    @click.command(action, help=summary)
    @id_argument
    @json_option
    def control(workload_id: str, as_json: bool) -> None:
        _report(Connection.configured().call("POST", path_of(workload_id, action)), as_json)

    return control


@click.command()
@id_argument
@click.option("--time-limit", help="A length of time, or none.")
@click.option("--priority")
@json_option
def change(workload_id: str, as_json: bool, **values: str | None) -> None:
    """Change a workload's time limit or priority."""
    if not (body := {key: None if value.lower() == "none" else value for key, value in values.items() if value}):
        raise click.UsageError("Give --time-limit or --priority.")
    workload = Connection.configured().call("PATCH", path_of(workload_id), body)
    _report(workload, as_json)
    if workload["approval"] and workload["approval"]["pending_change"]:
        say(f"The change waits for approval: {workload['approval']['reason']}.", aside=True)


@click.command()
@id_argument
def delete(workload_id: str) -> None:
    """Delete a workload that has ended, with its logs."""
    Connection.configured().call("DELETE", path_of(workload_id))
    say(f"{workload_id} is deleted.")


COMMANDS = [
    submit,
    retry,
    list_workloads,
    show,
    logs,
    _control("cancel", "Withdraw a request, or stop a workload."),
    _control("pause", "Stop a workload, or take it out of the queue, until it is resumed."),
    _control("resume", "Put a paused workload back in the queue, with its age."),
    change,
    delete,
    _decision("approve", "Approve somebody else's request."),
    _decision("reject", "Reject somebody else's request."),
    _decision("revoke", "Take an approval back, and stop the workload."),
]
