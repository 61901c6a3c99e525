"""After a failure: how long the next attempt waits, and which nodes it keeps away from."""

from datetime import datetime, timedelta
from itertools import takewhile

from quotas.scheduler.state import PoolState
from quotas.scheduler.work import NEW_NODE, SchedulingRequest, format_node_names
from workloads.models import Attempt
from workloads.scheduling.node_constraints import FREE, NodeConstraints
from workloads.specs.states import OWN_FAILURES, Outcome

AVOID_FOR = timedelta(minutes=10)
LONGEST_BACKOFF = 600
_SETTLED_AFTER = timedelta(minutes=10)  # an attempt that ran so long starts the back-off afresh
_REMEMBERED = 10  # nodes
_RETRIED = OWN_FAILURES | {Outcome.HUNG}


def node_to_blame(attempt: Attempt) -> str:
    """Running out of memory is not a node's doing, and of a gang that hangs nobody knows whose it is."""
    if attempt.fell_back:
        return ""
    if attempt.outcome == Outcome.HUNG and len(set(attempt.nodes)) == 1:
        return attempt.nodes[0]
    if (
        attempt.outcome in (Outcome.FAILED, Outcome.START_FAILED)
        and attempt.launched_at
        and attempt.culprit is not None
    ):
        return attempt.nodes[attempt.culprit].replace(NEW_NODE, "")
    return ""


def note_failure(attempt: Attempt, now: datetime) -> None:
    """For an attempt that has just ended, with its workload locked."""
    workload = attempt.workload
    if attempt.outcome not in _RETRIED and not attempt.blamed_node:
        return
    latest = workload.attempts.order_by("-number")
    quick = takewhile(lambda each: each.outcome in _RETRIED and each.running_time < _SETTLED_AFTER, latest)
    first = attempt.pool.retry_backoff
    wait = min(first * 2 ** max(0, len(list(quick)) - 1), max(first, LONGEST_BACKOFF))
    workload.retry_at = now + timedelta(seconds=wait)
    workload.failed_on = list(dict.fromkeys(filter(None, [attempt.blamed_node, *workload.failed_on])))[:_REMEMBERED]
    workload.save(update_fields=["retry_at", "failed_on"])


def after_failure(
    state: PoolState, request: SchedulingRequest, failed_on: list[str], retry_at: datetime | None, now: datetime
) -> NodeConstraints:
    """It avoids as many of those nodes as it can do without, the latest first."""
    if not retry_at or now >= retry_at + AVOID_FOR:
        return FREE
    if now < retry_at:
        return NodeConstraints(why=f"After its failure it backs off until {retry_at:%H:%M:%S} UTC.", waits=True)
    each, avoid = state.shapes.size(request.wanted).each, []
    places = {name: each.copies_in(node.offered) for name, node in state.nodes.items() if node.admits(request)}
    spare = sum(places.values()) - request.wanted.workers
    for name in failed_on:
        if name in places and places[name] <= spare:
            avoid.append(name)
            spare -= places[name]
    why = f"It failed on {format_node_names(avoid)}, and keeps away from there until {retry_at + AVOID_FOR:%H:%M} UTC."
    return NodeConstraints(frozenset(avoid), why) if avoid else FREE
