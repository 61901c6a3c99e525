"""Lists and decides requests, and shows an approver what they are about to approve."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import click

from turnwell.cli.commands.workloads import launcher_command, print_workload_status, total_gpus
from turnwell.cli.confirmation import can_ask
from turnwell.cli.options import (
    comment_option,
    limit_option,
    list_up_to,
    scope_options,
    search_option,
    workload_argument,
)
from turnwell.cli.output import (
    Columns,
    field_columns,
    format_owner,
    json_option,
    local_time,
    print_json,
    print_line,
    print_note,
    print_rows,
    print_warnings,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound, Refusal
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Approval, DecisionResult, QuotaRequest, Workload

yes_option = click.option("-y", "--yes", is_flag=True, help="On a terminal, do not show the request and ask first.")
_requests_argument = click.argument("references", metavar="ID...", nargs=-1, required=True)
_revision_option = click.option(
    "--revision",
    type=click.IntRange(1),
    help="The revision of the request that you read. If the request has changed since, nothing is done. With several "
    "requests, write ID:REVISION.",
)


@click.command()
@scope_options("List only the requests of this {}.")
@click.option("--pool", help="List only the requests for this pool.")
@click.option("--requester", help="List only the requests of this account.")
@click.option(
    "--subject",
    type=click.Choice(["workload", "experiment", "change", "quota"], case_sensitive=False),
    help="List only the requests that are about this.",
)
@search_option
@limit_option
@json_option
def approvals(subject: str | None, limit: int, as_json: bool, **filters: str | None) -> None:
    """List the requests that wait for your decision.

    The JSON has the requests for quota only with --subject quota, since their fields differ.
    """
    portal = get_client()
    work = [] if subject == "quota" else list(list_up_to(portal.approvals, limit, subject=subject, **filters))
    quota_requests = []
    if subject == "quota" or not (subject or as_json):
        quota_requests = list(
            list_up_to(portal.quota_requests, limit, to_decide=True, ordering="created_at", **filters)
        )
    if as_json:
        print_json(quota_requests or work)
        return
    work_columns: Columns = {
        **field_columns("id", "revision", "name", "project", "requester"),
        "GPUS": total_gpus,
        "ASKS FOR": _format_terms,
        "WHY": lambda row: " ".join(
            [f"{row.approval.reason}.", *row.approval.breaches, *row.effects, row.cost]
        ).strip(),
    }
    quota_columns: Columns = {
        "ID": "id",
        "QUOTA FOR": format_owner,
        **field_columns("pool", "more", "requester"),
        "UNTIL": time_column("until"),
        "WHY": "justification",
    }
    print_rows(work, work_columns, if_empty="" if quota_requests else "Nothing waits for you.")
    if work and quota_requests:
        click.echo()
    print_rows(quota_requests, quota_columns)


@click.command()
@_requests_argument
@comment_option
@_revision_option
@yes_option
@json_option
def approve(references: tuple[str, ...], comment: str, revision: int | None, yes: bool, as_json: bool) -> None:
    """Approve up to 100 requests: workloads, their changes, experiments and requests for quota.

    On a terminal, this shows the requests and asks first. In a script, the revision is needed if the requester has
    asked for more since submitting. One that is refused holds up no other, and makes the exit status 1.
    """
    portal = get_client()
    requests = _with_revision(references, revision)
    if not yes and can_ask():
        requests = _confirm_requests(portal, requests)
    _print_results(portal, portal.approvals.approve(requests, comment), as_json)


@click.command()
@_requests_argument
@comment_option
@_revision_option
@json_option
def reject(references: tuple[str, ...], comment: str, revision: int | None, as_json: bool) -> None:
    """Reject up to 100 requests. A workload whose change is rejected goes on as it was."""
    portal = get_client()
    _print_results(portal, portal.approvals.reject(_with_revision(references, revision), comment), as_json)


@click.command()
@workload_argument
@comment_option
@json_option
def revoke(workload_id: str, comment: str, as_json: bool) -> None:
    """Take an approval back, and stop the workload. On a terminal, this asks for a reason unless -m gives one."""
    print_workload_status(get_client().workloads.revoke(workload_id, comment or ask_why_revoked()), as_json)


def ask_why_revoked() -> str:
    """Is empty in a script."""
    return click.prompt("Why? The requester is told", err=True) if can_ask() else ""


def confirm_approval(portal: Client, workload_id: str) -> int:
    """Shows the request, asks, and returns the revision that was shown."""
    workload = portal.workloads.get(workload_id)
    if _show_workload(portal, workload):
        _confirm(f"Approve revision {workload.revision}?")
    return workload.revision


def _with_revision(references: Sequence[str], revision: int | None) -> list[str]:
    if revision is None:
        return list(references)
    if len(references) > 1 or ":" in references[0]:
        raise click.UsageError("--revision is for one id. Write each request as ID:REVISION instead.")
    return [f"{references[0]}:{revision}"]


def _confirm_requests(portal: Client, references: Sequence[str]) -> list[str]:
    """Shows those that name no revision, and asks once. Returns the references, with the revisions that were shown."""
    confirmed = []
    shown_count = 0
    for reference in references:
        request = None if ":" in reference else _find_request(portal, reference)
        if request is None:
            confirmed.append(reference)
        elif "revision" in request:
            shown_count += _show_workload(portal, cast("Workload", request))
            confirmed.append(f"{reference}:{request['revision']}")
        else:
            shown_count += _show_quota_request(cast("QuotaRequest", request))
            confirmed.append(reference)
    if shown_count:
        if any(reference.isdigit() for reference in confirmed):
            for effect in portal.preview("POST", "approvals/approve/", {"requests": confirmed})["effects"]:
                print_note(effect["detail"])
        _confirm(f"Approve {format_count(len(confirmed), 'request')}?")
    return confirmed


def _find_request(portal: Client, request_id: str) -> Workload | QuotaRequest | None:
    """For an experiment, its first trial. The portal will say so if there is no such request."""
    with suppress(NotFound):
        return portal.quota_requests.get(request_id) if request_id.isdigit() else portal.workloads.get(request_id)
    with suppress(NotFound):
        return portal.workloads.get(portal.experiments.trials(request_id)[0].id)
    return None


def _confirm(question: str) -> None:
    if not click.confirm(question, err=True):
        raise click.ClickException("Nothing was approved.")


def _show_workload(portal: Client, workload: Workload) -> bool:
    """Returns whether there was a request to show. If not, the portal will say why it cannot be approved."""
    approval = workload.approval
    is_waiting = approval and (workload.state == "awaiting_approval" or approval.pending_change)
    if not approval or not is_waiting or approval.breaches:
        return False
    outlook = portal.approvals.outlook(workload)
    sentences = [outlook.forecast.reason if outlook.forecast else "", *outlook.effects, outlook.cost]
    _print_summary(_summary(workload, approval) | {"if approved": " ".join(filter(None, sentences))})
    if approval.raised:
        print_warnings(["The requester has asked for more since submitting this request."])
    return True


def _show_quota_request(request: QuotaRequest) -> bool:
    if request.state != "pending":
        return False
    until = f"until {local_time(request['until'])}" if request.until else "for good"
    _print_summary(
        {
            "quota": f"{request.more} more in {request.pool} for {format_owner(request)}, {until} ({request.id})",
            "requester": request.requester,
            "why": request.justification,
        }
    )
    return True


def _print_summary(summary: Mapping[str, str | None]) -> None:
    for label, text in summary.items():
        if text:
            print_note(f"{label:<12} {text}")
    print_note("")


def _print_results(portal: Client, results: Sequence[DecisionResult], as_json: bool) -> None:
    """For one id, the JSON is what was decided. For several, it is a list of results."""
    refused = [result for result in results if not result.decided]
    if len(results) == 1 and refused:
        raise Refusal(refused[0].detail)
    if len(results) == 1 and results[0].subject == "workload":
        print_workload_status(portal.workloads.get(results[0].id), as_json)
    elif as_json:
        print_json(results if len(results) > 1 else _find_request(portal, results[0].id))
    else:
        for result in results:
            if result.decided:
                print_line(f"{result.id} {result.state}: {result.detail}")
    for result in refused:
        print_note(f"{result.id}: {result.detail}")
    if refused:
        raise click.ClickException(f"{len(refused)} of {format_count(len(results), 'request')} could not be decided.")


def _summary(workload: Workload, approval: Approval) -> dict[str, str | None]:
    resources = workload.resources
    cpus = f"{resources.cpu} CPUs" if resources.cpu else None
    disk = f"{resources.disk} of disk" if resources.disk else None
    gpu_memory = f"{resources.gpu_memory} of GPU memory" if resources.get("gpu_memory") else None
    size = ", ".join(filter(None, [format_count(resources.gpus, "GPU"), gpu_memory, cpus, resources.memory, disk]))
    return {
        "name": f"{workload.name} ({workload.kind}, {workload.id})",
        "requester": f"{workload.requester}, in project {workload.project}",
        "size": f"{workload.workers} workers of {size}" if workload.workers > 1 else size,
        "pool": " or ".join(workload.pools),
        "asks for": _format_terms(workload),
        "restarts": f"up to {workload.max_restarts}" if workload.max_restarts else "",
        "image": workload.image,
        "runs": workload.script.strip() or shlex.join(workload.command + workload.args),
        "launcher": (workload.launcher or {}).get("script") or launcher_command(workload),
        "data": ", ".join(mount.source for mount in workload.data),
        "credentials": ", ".join(workload.chosen_credentials),
        "why": approval.reason,
        "expires": local_time(approval["expires_at"]),
    }


def _format_terms(workload: Workload) -> str:
    """The time limit and priority that are asked for. After a changed one, the current value follows in brackets."""
    pending_change = workload["approval"]["pending_change"] or {}
    terms = []
    for field in "time_limit", "priority":
        value = workload[field] or "none"
        if field in pending_change:
            value = f"{pending_change[field] or 'none'} (now {value})"
        terms.append(f"{field.replace('_', ' ')} {value}")
    if not workload.preemptible:
        terms.append("not preemptible")
    return ", ".join(terms)
