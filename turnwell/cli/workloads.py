import json
import shlex
from collections.abc import Iterator
from typing import Any

import click

from turnwell.cli.approvals import comment_option, confirmed_revision, revision_option, terms_of, yes_option
from turnwell.cli.confirming import can_ask
from turnwell.cli.following import follow_log, print_log
from turnwell.cli.options import first, id_argument, limit_option, ordering_option, search_option
from turnwell.cli.output import json_option, local_time, print_json, print_rows, print_table, say, standing, warn
from turnwell.cli.portal import client
from turnwell.wording import ERASED_WITH_WORK

LAUNCHER = "launcher"


class Member(click.ParamType):
    """A worker's number, or one of some words."""

    name = "worker"

    def __init__(self, *words: str) -> None:
        self.words = words

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not (value.isdecimal() or value.lower() in self.words):
            self.fail(f"{value!r} is not a worker's number, nor {' or '.join(self.words)}.", param, ctx)
        return value.lower()


def report(workload: Any, as_json: bool) -> None:
    if as_json:
        print_json(workload)
    else:
        say(f"{workload['id']} {workload['state']}: {workload['reason']}")
        if workload["tool_url"] and workload["state"] in ("awaiting_approval", "queued", "starting"):
            say(f"Once it runs, open {workload['tool_url']}", aside=True)


def about_deciders(workload: Any) -> Iterator[str]:
    """For a change that waits. The reason of a request that waits says the same."""
    names = workload["approval"]["deciders"]
    if names:
        yield f"It can be decided by {', '.join(names[:8])}{', and others' if len(names) > 8 else ''}."
    if expires := local_time(workload["approval"]["expires_at"]):
        yield f"It expires at {expires}."


@click.command("list")
@click.option("--project")
@click.option("--department")
@click.option("--pool")
@click.option("--kind", help="training or workspace.")
@click.option("--state", help="Such as running or awaiting_approval; or unfinished.")
@click.option("--mine", is_flag=True, help="Only those that you asked for.")
@search_option
@ordering_option
@limit_option
@json_option
def list_workloads(mine: bool, limit: int, as_json: bool, **filters: str | None) -> None:
    """List workloads, the newest first."""
    portal = client()
    filters["requester"] = portal.me().name if mine else None
    columns: dict[str, Any] = {name.upper(): name for name in ("id", "name", "project", "pool")}
    columns |= {"GPUS": _gpus, "STATE": "state", "PLACE": lambda row: row["queue"] and row["queue"]["place"]}
    rows = first(portal.workloads, limit, **filters)
    print_rows(rows, columns | {"REASON": "reason"}, as_json, "No workloads. `turnwell run -- COMMAND` asks for one.")


def _gpus(workload: Any) -> int:
    return workload["resources"]["gpus"] * workload["workers"]


@click.command()
@id_argument
@click.option("--as-file", is_flag=True, help="Print it as a workload file, for `turnwell submit -f`.")
@json_option
def show(workload_id: str, as_file: bool, as_json: bool) -> None:
    """Show a workload, its attempts and its timeline."""
    portal = client()
    if as_file:
        from turnwell.documents import write_document

        document = portal.workloads.document(workload_id)
        click.echo(json.dumps(document, indent=2) + "\n" if as_json else write_document(document), nl=False)
        return
    workload = portal.workloads.get(workload_id)
    if as_json:
        print_json(workload)
        return
    facts = {key: workload[key] for key in ("id", "name", "state", "reason")} | {"queue": standing(workload)}
    facts |= {key: workload[key] for key in ("project", "requester", "pool", "image")}
    facts |= {"args" if workload["script"] else "command": shlex.join(workload["command"] + workload["args"])}
    facts |= {"gpus": str(_gpus(workload))}
    terms = "priority", "time_limit", "grace_period", "retry_of", "resume_from"
    facts |= {key.replace("_", " "): workload[key] for key in terms}
    if workload["approval"] and (change := workload["approval"]["pending_change"]):
        wanted = ", ".join(f"{field.replace('_', ' ')} {value or 'none'}" for field, value in change.items())
        facts |= {"change": " ".join([f"Waiting for approval: {wanted}.", *about_deciders(workload)])}
    facts |= {"revision": workload["approval"] and workload["revision"]}
    launcher = workload["launcher"] or {}
    facts |= {
        "launcher": shlex.join(launcher.get("command", []) + launcher.get("args", [])),
        "open": workload["tool_url"],
    }
    facts |= {"data": ", ".join(f"{each['source']} {each['path']}".strip() for each in workload["data"])}
    facts |= {"credentials": ", ".join(workload["chosen_credentials"]), "share": ", ".join(workload["share"])}
    facts |= {"commits": ", ".join(f"{source} {commit}" for source, commit in workload["commits"].items())}
    facts |= {"warning": " ".join(warning for warning in workload["warnings"] if warning not in workload["reason"])}
    facts |= {"outputs": "none" if workload["outputs"] == [] else ", ".join(workload["outputs"] or [])}
    print_table(["", ""], ([key, value] for key, value in facts.items() if value))
    for title, script in ("SCRIPT", workload["script"]), ("LAUNCHER'S SCRIPT", launcher.get("script")):
        if script:
            click.echo()
            for line in title, *script.splitlines():
                say(line)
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
    events = portal.workloads.timeline(workload)
    print_table(["TIME", "EVENT"], ([local_time(event["at"]), event["message"]] for event in events))


@click.command()
@id_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the workload ends.")
@click.option("--attempt", type=click.IntRange(1), help="Default: the latest.")
@click.option("--worker", type=Member(LAUNCHER, "all"), help="A number, launcher or all. Default: the launcher, or 0.")
@click.option("--search", help="Only the lines that hold this text, in any letter case.")
def logs(workload_id: str, follow: bool, attempt: int | None, **choice: str | None) -> None:
    """Print a workload's output."""
    (follow_log if follow else print_log)(client(), workload_id, attempt, choice)


@click.command()
@limit_option
@json_option
def approvals(limit: int, as_json: bool) -> None:
    """List the requests that wait for your decision."""
    columns: dict[str, Any] = {name.upper(): name for name in ("id", "revision", "name", "project", "requester")}
    columns |= {"GPUS": _gpus, "ASKS FOR": terms_of}
    columns["WHY"] = lambda row: " ".join([f"{row.approval.reason}.", *row.approval.breaches, *row.effects])
    print_rows(first(client().approvals, limit), columns, as_json, "Nothing waits for you.")


@click.command()
@id_argument
@comment_option
@revision_option
@yes_option
@json_option
def approve(workload_id: str, comment: str, revision: int | None, yes: bool, as_json: bool) -> None:
    """Approve somebody else's request.

    On a terminal, this shows the request and asks first. In a script, a request that was raised after it was made
    takes --revision.
    """
    portal = client()
    if revision is None and not yes and can_ask():
        revision = confirmed_revision(portal, workload_id)
    report(portal.workloads.approve(workload_id, comment, revision=revision), as_json)


@click.command()
@id_argument
@comment_option
@revision_option
@json_option
def reject(workload_id: str, comment: str, revision: int | None, as_json: bool) -> None:
    """Reject somebody else's request."""
    report(client().workloads.reject(workload_id, comment, revision=revision), as_json)


@click.command()
@id_argument
@comment_option
@json_option
def revoke(workload_id: str, comment: str, as_json: bool) -> None:
    """Take an approval back, and stop the workload."""
    report(client().workloads.revoke(workload_id, comment), as_json)


def _control(action: str, summary: str) -> click.Command:
    @click.command(action, help=summary)
    @id_argument
    @json_option
    def control(workload_id: str, as_json: bool) -> None:
        report(getattr(client().workloads, action.replace("-", "_"))(workload_id), as_json)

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
    workload = client().workloads.update(workload_id, **body)
    report(workload, as_json)
    if workload["approval"] and workload["approval"]["pending_change"]:
        say(f"The change waits for approval: {workload['approval']['reason']}.", aside=True)
        for line in about_deciders(workload):
            say(line, aside=True)
        warn(workload["warnings"])


@click.command()
@id_argument
@click.argument("names", nargs=-1, metavar="[EMAIL|project]...")
def share(workload_id: str, names: tuple[str, ...]) -> None:
    """Say who else may get inside your workload. With no names, it is private again."""
    workload = client().workloads.share(workload_id, names)
    say(f"{workload['id']} is " + (f"shared with {', '.join(workload['share'])}." if names else "private."))


@click.command()
@id_argument
def delete(workload_id: str) -> None:
    """Delete a workload that has ended, with all that it has stored.

    That is its logs, metrics, checkpoints, artifacts and outputs, and a workspace's home folder.
    Registered model versions stay.
    """
    client().workloads.delete(workload_id)
    say(f"{workload_id} is deleted, with its {ERASED_WITH_WORK}, and any home folder.")


COMMANDS = [
    list_workloads,
    show,
    logs,
    _control("cancel", "Withdraw a request, or stop a workload."),
    _control("pause", "Stop a workload until it is resumed."),
    _control("resume", "Put a paused workload back in the queue."),
    _control("keep-running", "Keep an idle workspace from being stopped."),
    change,
    share,
    delete,
    approvals,
    approve,
    reject,
    revoke,
]
