"""Lists and decides requests, and shows an approver what they are about to approve."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from turnwell.cli.commands.workloads import launcher_command, print_workload_status, total_gpus
from turnwell.cli.confirmation import can_ask
from turnwell.cli.options import comment_option, limit_option, list_up_to, workload_argument
from turnwell.cli.output import Columns, field_columns, json_option, local_time, print_note, print_rows, print_warnings
from turnwell.cli.portal import get_client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Approval, Workload

yes_option = click.option("-y", "--yes", is_flag=True, help="On a terminal, do not show the request and ask first.")
_revision_option = click.option(
    "--revision",
    type=click.IntRange(1),
    help="The revision of the request that you read. If the request has changed since, nothing is done.",
)


@click.command()
@limit_option
@json_option
def approvals(limit: int, as_json: bool) -> None:
    """List the requests that wait for your decision."""
    columns: Columns = {
        **field_columns("id", "revision", "name", "project", "requester"),
        "GPUS": total_gpus,
        "ASKS FOR": _format_terms,
        "WHY": lambda row: " ".join([f"{row.approval.reason}.", *row.approval.breaches, *row.effects]),
    }
    print_rows(list_up_to(get_client().approvals, limit), columns, as_json, if_empty="Nothing waits for you.")


@click.command()
@workload_argument
@comment_option
@_revision_option
@yes_option
@json_option
def approve(workload_id: str, comment: str, revision: int | None, yes: bool, as_json: bool) -> None:
    """Approve somebody else's request.

    On a terminal, this shows the request and asks first. In a script, --revision is needed if the requester has asked
    for more since submitting.
    """
    portal = get_client()
    if revision is None and not yes and can_ask():
        revision = confirm_approval(portal, workload_id)
    print_workload_status(portal.workloads.approve(workload_id, comment, revision=revision), as_json)


@click.command()
@workload_argument
@comment_option
@_revision_option
@json_option
def reject(workload_id: str, comment: str, revision: int | None, as_json: bool) -> None:
    """Reject somebody else's request."""
    print_workload_status(get_client().workloads.reject(workload_id, comment, revision=revision), as_json)


@click.command()
@workload_argument
@comment_option
@json_option
def revoke(workload_id: str, comment: str, as_json: bool) -> None:
    """Take an approval back, and stop the workload."""
    print_workload_status(get_client().workloads.revoke(workload_id, comment), as_json)


def confirm_approval(portal: Client, workload_id: str) -> int:
    """Shows the request, asks, and returns the revision that was shown."""
    workload = portal.workloads.get(workload_id)
    approval = workload.approval
    is_waiting = approval and (workload.state == "awaiting_approval" or approval.pending_change)
    if not approval or not is_waiting or approval.breaches:
        return workload.revision  # The portal will say why the request cannot be approved.
    for label, text in _summary(workload, approval).items():
        if text:
            print_note(f"{label:<12} {text}")
    for effect in portal.workloads.effects(workload):
        print_note(effect)
    if approval.raised:
        print_warnings(["The requester has asked for more since submitting this request."])
    if not click.confirm(f"Approve revision {workload.revision}?", err=True):
        raise click.ClickException("Nothing was approved.")
    return workload.revision


def _summary(workload: Workload, approval: Approval) -> dict[str, str | None]:
    resources = workload.resources
    cpus = f"{resources.cpu} CPUs" if resources.cpu else None
    size = ", ".join(filter(None, [format_count(resources.gpus, "GPU"), cpus, resources.memory]))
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
