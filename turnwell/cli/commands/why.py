"""`turnwell why`: what a workload or an experiment is doing, why, and what can be done about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import click

from turnwell.cli.commands.workloads import describe_pending_change
from turnwell.cli.options import workload_argument
from turnwell.cli.output import format_queue_position, json_option, local_time, print_result
from turnwell.cli.portal import get_client
from turnwell.errors import Expired, NotFound, Refusal
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Work, Workload

_LOG_LINES_SHOWN = 10
_ATTEMPTS_SHOWN = 3


@click.command()
@workload_argument
@json_option
def why(workload_id: str, as_json: bool) -> None:
    """Say why work waits or why it ended, and what to do.

    ID is that of a workload or of an experiment.
    """
    portal = get_client()
    work: Work
    try:
        work = workload = portal.workloads.get(workload_id)
        details = list(_workload_details(portal, workload))
        advice = f"{workload.advice}\n{_commands_for(workload)}".strip()
    except NotFound as no_such_workload:
        try:
            work = portal.experiments.get(workload_id)
        except NotFound:
            raise no_such_workload from None
        details = list(_trial_details(portal, work.id))
        advice = f"`turnwell experiment trials {work.id}` lists its trials."
    explanation = {"id": work.id, "state": work.state, "reason": work.reason, "details": details, "advice": advice}
    lines = [f"{work.id} {work.state}: {work.reason}", *(f"  {detail}" for detail in details), advice]
    print_result(explanation, "\n".join(lines).strip(), as_json)


def _workload_details(portal: Client, workload: Workload) -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in workload.warnings if warning not in workload.reason)
    if workload.approval and workload.approval.pending_change:
        yield f"A change waits for approval: {workload.approval.reason}."
        yield from describe_pending_change(workload.approval)
    if workload.queue:
        yield format_queue_position(workload)
    if workload.state in ("queued", "starting", "running") and not workload.blocked:
        yield from _quota_details(portal, workload)
    earlier_attempts = [attempt for attempt in workload.attempts if attempt.ended_at]
    if workload.has_ended:
        earlier_attempts = earlier_attempts[:-1]  # The workload's own reason covers its last attempt.
    for attempt in earlier_attempts[-_ATTEMPTS_SHOWN:]:
        cause = "." if workload.reason.startswith(attempt.reason) else f": {attempt.reason}"
        yield f"Attempt {attempt.number} ended at {local_time(attempt['ended_at'])}{cause}"
    if workload.state == "failed" and workload.attempts:
        yield from _error_or_last_output(portal, workload)
    if workload.counts and workload.counts.get("failed"):
        for task in islice(portal.arrays.tasks(workload, state="failed", limit=1), 1):
            yield f"Task {task.array_index} is the first that failed: {task.reason}"
            yield from _error_or_last_output(portal, task)


def _error_or_last_output(portal: Client, workload: Workload) -> list[str]:
    try:
        error = portal.workloads.log_error(workload)
        lines = error[-_LOG_LINES_SHOWN:] or list(portal.workloads.log_lines(workload, -_LOG_LINES_SHOWN))
    except Expired as expired:
        return [expired.detail]
    except Refusal:
        return []
    if not lines:
        return ["It printed nothing."]
    heading = f"Its error, from line {lines[0].number:,} of its log:" if error else "Its last output:"
    return [heading, *(f"| {line.text}" for line in lines)]


def _quota_details(portal: Client, workload: Workload) -> Iterator[str]:
    pool_name = workload.queue.pool if workload.queue else workload.pool
    pool = next((usage for usage in portal.usage.now() if usage.pool == pool_name), None)
    if not pool:
        return
    yield f"Pool {pool_name} has {pool.free} of {format_count(pool.capacity, pool.unit)} free. {pool.trouble}".strip()
    for branch in pool.branches:
        if branch.kind == "project" and branch.name == workload.project:
            limit = "" if branch.limit is None else f", and its limit is {branch.limit}"
            yield f"Project {branch.name} uses {branch.used} there. It is guaranteed {branch.in_effect}{limit}."
            if workload.preemptible and workload.state != "queued" and not workload.is_array:
                yield _describe_risk(workload, branch.borrowed)


def _describe_risk(workload: Workload, borrowed: float) -> str:
    if workload.attempts and not workload.attempts[-1].charge:
        return "This workload is charged nothing, so it could be moved or stopped to make room for guaranteed work."
    if borrowed:
        return f"Its project borrows {borrowed}, so this workload could be preempted."
    return "This workload is preemptible, so it could be moved to other nodes to make room for guaranteed work."


def _commands_for(workload: Workload) -> str:
    key = workload.id
    if workload.experiment:
        return f"It is a trial of experiment {workload.experiment}."
    if workload.blocked and workload.state in ("queued", "cancelled"):
        return "`turnwell why` with that work's id says more." if workload.state == "queued" else ""
    if workload.is_array and workload.has_ended and workload.state != "succeeded":
        return f"`turnwell list --array {key}` lists its tasks, and `turnwell retry {key}` runs the unsuccessful again."
    changes = _changes_for_safe_size(workload)
    if changes:
        options = " ".join(f"--set {change}" for change in changes)
        return f"After `turnwell cancel {key}`, `turnwell rerun {key} {options}` asks for the safe size."
    return {
        "awaiting_approval": f"An approver can run `turnwell approve {key}`. `turnwell cancel {key}` withdraws it.",
        "queued": "`turnwell available` shows what would start now.",
        "starting": f"`turnwell logs -f {key}` follows it.",
        "running": f"`turnwell logs -f {key}` follows it.",
        "paused": f"`turnwell resume {key}` puts it back in the queue.",
        "failed": (
            f"`turnwell retry {key}` asks for the same again, and `turnwell rerun {key}` takes changes. "
            "With --resume, either carries on from its checkpoints and outputs."
        ),
    }.get(workload.state, "")


def _changes_for_safe_size(workload: Workload) -> list[str]:
    safe = workload.no_progress
    if not safe or not safe.safe_workers:
        return []
    changes = []
    if safe.safe_workers != workload.workers:
        changes.append(f"workers={safe.safe_workers}")
    if safe.safe_gpus < workload.resources.gpus:
        changes.append(f"resources.gpus={safe.safe_gpus}")
        # The CPU and memory of the larger worker would be charged as GPUs. A change without a value removes them.
        changes += [f"resources.{name}" for name in ("cpu", "memory") if workload.resources[name]]
    return changes


def _trial_details(portal: Client, experiment_id: str) -> Iterator[str]:
    trials = portal.experiments.trials(experiment_id)
    for state, count in Counter(trial.state for trial in trials).most_common():
        example = next(trial for trial in trials if trial.state == state)
        yield f"{format_count(count, 'trial')} {state}, such as {example.id}: {example.reason}"
