"""Shows an approver what they are about to approve."""

import shlex
from typing import Any

import click

from turnwell.cli.output import local_time, say, warn
from turnwell.quantities import format_count

comment_option = click.option("-m", "--comment", default="", help="Shown to the requester, and kept in the audit log.")
revision_option = click.option(
    "--revision", type=click.IntRange(1), help="The revision that you read. If it has changed since, nothing is done."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="On a terminal, do not show the request and ask first.")


def confirmed_revision(portal: Any, workload_id: str) -> int:
    """Shows the request, asks, and returns the revision that was shown."""
    workload = portal.workloads.get(workload_id)
    approval = workload.approval
    is_waiting = workload.state == "awaiting_approval" or (approval and approval.pending_change)
    if not is_waiting or approval.breaches:
        return workload.revision  # the portal says why it cannot be approved
    for label, text in _facts(workload).items():
        if text:
            say(f"{label:<12} {text}", aside=True)
    for effect in portal.workloads.effects(workload):
        say(effect, aside=True)
    if approval.raised:
        warn(["It was raised after it was made."])
    if not click.confirm(f"Approve revision {workload.revision}?", err=True):
        raise click.ClickException("Nothing was approved.")
    return workload.revision


def _facts(workload: Any) -> dict[str, str | None]:
    resources = workload.resources
    sizes = [format_count(resources.gpus, "GPU"), resources.cpu and f"{resources.cpu} CPUs", resources.memory]
    size = ", ".join(filter(None, sizes))
    launcher = workload.launcher or {}
    return {
        "name": f"{workload.name} ({workload.kind}, {workload.id})",
        "requester": f"{workload.requester}, in project {workload.project}",
        "size": f"{workload.workers} workers of {size}" if workload.workers > 1 else size,
        "pool": " or ".join(workload.pools),
        "asks for": terms_of(workload),
        "restarts": f"up to {workload.max_restarts}" if workload.max_restarts else "",
        "image": workload.image,
        "runs": workload.script.strip() or shlex.join(workload.command + workload.args),
        "launcher": launcher.get("script") or shlex.join(launcher.get("command", []) + launcher.get("args", [])),
        "data": ", ".join(mount.source for mount in workload.data),
        "credentials": ", ".join(workload.chosen_credentials),
        "why": workload.approval.reason,
        "expires": local_time(workload["approval"]["expires_at"]),
    }


def terms_of(workload: Any) -> str:
    """For a change, what it has now follows in brackets."""
    change = workload.approval.pending_change or {}
    terms = []
    for field in "time_limit", "priority":
        present = workload[field] or "none"
        value = f"{change[field] or 'none'} (now {present})" if field in change else present
        terms.append(f"{field.replace('_', ' ')} {value}")
    return ", ".join(terms if workload.preemptible else [*terms, "not preemptible"])
