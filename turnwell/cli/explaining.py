"""`turnwell why`: what a workload is doing, why, and what can be done about it."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from turnwell.cli.options import id_argument
from turnwell.cli.output import json_option, local_time, print_json, say, standing
from turnwell.cli.portal import client
from turnwell.cli.workloads import about_deciders
from turnwell.errors import Expired, NotFound, Refusal
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Experiment, Workload

_LAST_LINES = 10


@click.command()
@id_argument
@json_option
def why(workload_id: str, as_json: bool) -> None:
    """Say why work waits, or why it ended."""
    portal = client()
    work: Workload | Experiment
    try:
        work = portal.workloads.get(workload_id)
        details, advice = list(_about(portal, work)), _advice(work)
    except NotFound as missing:
        try:
            work = portal.experiments.get(workload_id)
        except NotFound:
            raise missing from None
        details, advice = list(_about_trials(portal, work)), f"`turnwell experiment trials {work.id}` lists its trials."
    if as_json:
        print_json({"id": work.id, "state": work.state, "reason": work.reason, "details": details, "advice": advice})
    else:
        say("\n".join([f"{work.id} {work.state}: {work.reason}", *(f"  {line}" for line in details), advice]).strip())


def _about(portal: "Client", workload: "Workload") -> Iterator[str]:
    yield from (f"Warning: {warning}" for warning in workload.warnings if warning not in workload.reason)
    if workload.approval and workload.approval.pending_change:
        yield f"A change waits for approval: {workload.approval.reason}."
        yield from about_deciders(workload)
    if workload.queue:
        yield standing(workload)
    if workload.state in ("queued", "starting", "running"):
        yield from _about_quota(portal, workload)
    earlier = [each for each in workload.attempts if each.ended_at][: -1 if workload.has_ended else None]
    for attempt in earlier[-3:]:
        yield f"Attempt {attempt.number} ended at {local_time(attempt['ended_at'])}: {attempt.reason}"
    if workload.state == "failed" and workload.attempts:
        yield from _last_output(portal, workload)


def _last_output(portal: "Client", workload: "Workload") -> list[str]:
    try:
        lines = portal.workloads.logs(workload, tail=4000).splitlines()[-_LAST_LINES:]
    except Refusal as refusal:
        return [refusal.detail] if isinstance(refusal, Expired) else []
    return ["Its last output:", *(f"| {line}" for line in lines)] if lines else ["It printed nothing."]


def _about_quota(portal: "Client", workload: "Workload") -> Iterator[str]:
    name = workload.queue.pool if workload.queue else workload.pool
    for pool in (pool for pool in portal.usage.now() if pool.pool == name):
        yield f"Pool {name} has {pool.free} of {format_count(pool.capacity, pool.unit)} free. {pool.trouble}".strip()
        for row in (row for row in pool.branches if (row.kind, row.name) == ("project", workload.project)):
            limit = "" if row.limit is None else f", and its limit is {row.limit}"
            yield f"Project {row.name} uses {row.used} there. It is guaranteed {row.in_effect}{limit}."
            if row.borrowed and workload.preemptible and not workload.queue:
                yield f"It borrows {row.borrowed}, so this workload could be preempted."


def _advice(workload: "Workload") -> str:
    key = workload.id
    if workload.experiment:
        return f"It is a trial of experiment {workload.experiment}."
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


def _about_trials(portal: "Client", experiment: "Experiment") -> Iterator[str]:
    trials = portal.experiments.trials(experiment)
    for state, count in Counter(trial.state for trial in trials).most_common():
        example = next(trial for trial in trials if trial.state == state)
        yield f"{format_count(count, 'trial')} {state}, such as {example.id}: {example.reason}"


COMMANDS = [why]
