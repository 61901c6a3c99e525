"""After a failed attempt: how long the workload backs off, and which nodes its next attempt avoids."""

from datetime import datetime, timedelta

from django.db.models import Q

from quotas.scheduler.state import PoolState
from quotas.scheduler.work import NEW_NODE, SchedulingRequest, format_node_names
from workloads.models import Attempt, Workload
from workloads.scheduling.node_constraints import UNCONSTRAINED, NodeConstraints
from workloads.specs.states import OWN_FAILURES, Outcome

AVOID_FOR = timedelta(minutes=10)
MAX_BACKOFF_SECONDS = 600
QUOTA_RETRY_DELAY = timedelta(minutes=2)  # after a ResourceQuota had no room, before the workload takes GPUs again
_BACKOFF_RESET_AFTER = timedelta(minutes=10)  # An attempt that has run this long resets the back-off.
_MAX_REMEMBERED_NODES = 10
_BACKED_OFF_OUTCOMES = OWN_FAILURES | {Outcome.HUNG}


def node_to_blame(attempt: Attempt) -> str:
    """Empty unless one node may be at fault. Running out of memory is no node's fault, and a hung gang names none."""
    if attempt.fell_back:
        return ""
    if attempt.outcome == Outcome.HUNG and len(set(attempt.nodes)) == 1:
        return attempt.nodes[0]
    has_failed_on_a_node = attempt.outcome in (Outcome.FAILED, Outcome.START_FAILED) and attempt.launched_at
    if not has_failed_on_a_node or attempt.culprit is None:
        return ""
    node = attempt.nodes[attempt.culprit]
    return "" if node == NEW_NODE else node


def record_failure(attempt: Attempt, now: datetime) -> None:
    """Sets the workload's `retry_at` and `failed_on`, if the attempt has failed. The workload must be locked."""
    if attempt.outcome not in _BACKED_OFF_OUTCOMES and not attempt.blamed_node:
        return
    workload = attempt.workload
    initial_seconds = attempt.pool.retry_backoff
    doublings = max(0, _quick_failures_in_a_row(workload) - 1)
    backoff_seconds = min(initial_seconds * 2**doublings, max(initial_seconds, MAX_BACKOFF_SECONDS))
    workload.retry_at = now + timedelta(seconds=backoff_seconds)
    nodes = dict.fromkeys(filter(None, [attempt.blamed_node, *workload.failed_on]))
    workload.failed_on = list(nodes)[:_MAX_REMEMBERED_NODES]
    workload.save(update_fields=["retry_at", "failed_on"])


def constraints_after_failure(
    state: PoolState, request: SchedulingRequest, failed_on: list[str], retry_at: datetime, now: datetime
) -> NodeConstraints:
    """The request waits until `retry_at`. Then it avoids as many of the nodes as it can spare, the latest first."""
    if now >= retry_at + AVOID_FOR:
        return UNCONSTRAINED
    if now < retry_at:
        reason = f"After its failure it backs off until {retry_at:%H:%M:%S} UTC."
        return NodeConstraints(reason=reason, must_wait=True, until=retry_at.timestamp())
    size = state.shapes.size(request.wanted)
    rooms = {node: node.offered for node in state.nodes.values() if node.admits(request)}
    avoid = []
    for name in failed_on:
        others = {node: room for node, room in rooms.items() if node.name != name}
        if len(others) < len(rooms) and state.topology.holds_workers(request, size, others):
            avoid.append(name)
            rooms = others
    if not avoid:
        return UNCONSTRAINED
    names = format_node_names(avoid)
    reason = f"It failed on {names}, and keeps away from there until {retry_at + AVOID_FOR:%H:%M} UTC."
    return NodeConstraints(frozenset(avoid), reason, until=(retry_at + AVOID_FOR).timestamp())


def constraints_after_misplacements(pool_id: int, condition: Q, now: datetime) -> dict[int, NodeConstraints]:
    """By workload, to keep it off the nodes that have recently refused it, or to let its namespace's quota drain.

    `condition` selects among attempts.
    """
    outcomes = [Outcome.MISPLACED, Outcome.NO_NODE, Outcome.QUOTA_FULL]
    recent = Attempt.objects.filter(condition, pool=pool_id, ended_at__gt=now - AVOID_FOR, outcome__in=outcomes)
    retry_at: dict[int, datetime] = {}
    refusing: dict[int, set[str]] = {}
    first_ended_at: dict[int, datetime] = {}
    rows = recent.order_by("ended_at").values_list("workload", "outcome", "nodes", "ended_at")
    for workload_id, outcome, nodes, ended_at in rows:
        assert ended_at
        if outcome == Outcome.QUOTA_FULL:
            retry_at[workload_id] = ended_at + QUOTA_RETRY_DELAY
            continue
        refusing.setdefault(workload_id, set()).update(nodes if outcome == Outcome.MISPLACED else [NEW_NODE])
        first_ended_at.setdefault(workload_id, ended_at)
    constraints = {key: _avoiding(nodes, until=first_ended_at[key] + AVOID_FOR) for key, nodes in refusing.items()}
    for key, until in retry_at.items():
        if now < until:
            reason = f"A ResourceQuota of its namespace was full, so it tries again at {until:%H:%M:%S} UTC."
            waiting = NodeConstraints(reason=reason, must_wait=True, until=until.timestamp())
            constraints[key] = constraints.get(key, UNCONSTRAINED) & waiting
    return constraints


def _avoiding(nodes: set[str], until: datetime) -> NodeConstraints:
    """NEW_NODE among the nodes means that the autoscaler added no node."""
    sentences = []
    real_nodes = sorted(nodes - {NEW_NODE})
    if real_nodes:
        sentences.append(f"It could not start on {format_node_names(real_nodes)} before.")
    if NEW_NODE in nodes:
        sentences.append("No node came when it last asked for one, so it asks again in a few minutes.")
    return NodeConstraints(frozenset(nodes), " ".join(sentences), until=until.timestamp())


def _quick_failures_in_a_row(workload: Workload) -> int:
    count = 0
    for attempt in workload.attempts.order_by("-number"):
        if attempt.outcome not in _BACKED_OFF_OUTCOMES or attempt.running_time >= _BACKOFF_RESET_AFTER:
            break
        count += 1
    return count
