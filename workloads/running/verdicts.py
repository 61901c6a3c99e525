"""Judges what a backend has observed. No database, no clock of its own."""

import signal
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from quotas.scheduler.work import NEW_NODE
from turnwell.quantities import about_memory, format_duration
from workloads.backends.protocol import Observation, Phase, Trouble, WorkerStatus
from workloads.models import Attempt
from workloads.states import Outcome

_GONE = WorkerStatus(Phase.ENDED, Trouble.DELETED)


@dataclass(frozen=True)
class Verdict:
    """Without an outcome, the attempt goes on, and `reason` says how it is doing."""

    reason: str
    outcome: Outcome | None = None
    exit_code: int | None = None


def statuses(attempt: Attempt, seen: Observation) -> list[WorkerStatus]:
    """One for every worker, present or not."""
    absent = seen.absent or (WorkerStatus(Phase.PENDING) if seen.exists else _GONE)
    return [seen.workers.get(index, absent) for index in range(len(attempt.nodes))]


def is_troubled(worker: WorkerStatus, node: str) -> bool:
    if node == NEW_NODE and worker.trouble is Trouble.MISPLACED:
        return False  # being unschedulable is how it asks for a node
    return worker.phase is Phase.PENDING and worker.trouble in (Trouble.STUCK, Trouble.MISPLACED)


def judge(
    attempt: Attempt, seen: Observation, down: Collection[str], deadline: datetime | None, now: datetime
) -> Verdict | None:
    """`down` names its nodes that do not answer. None means that there is nothing to remark on.

    A cause is looked for before its effects: when a node dies, the other workers of a gang fail too.
    """
    workers = statuses(attempt, seen)
    return (
        success(attempt, workers)
        or _lost_node(attempt, workers, down, now)
        or _interruption(attempt, workers)
        or _failure(attempt, workers)
        or _deletion(workers, seen)
        or _out_of_time(attempt, deadline, now)
        or _no_node(attempt, now)
        or _slow_start(attempt, workers, now)
    )


def success(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    harmless = (None, Trouble.OUT_OF_MEMORY)
    if not all(each.phase is Phase.ENDED and each.exit_code == 0 and each.trouble in harmless for each in workers):
        return None
    reason = "Finished with exit code 0."
    if any(each.trouble for each in workers):
        reason += (
            f" Warning: one of its processes was killed for passing the memory limit of {about_memory(attempt.memory)}."
        )
    return Verdict(reason, Outcome.SUCCEEDED, 0)


def _lost_node(attempt: Attempt, workers: list[WorkerStatus], down: Collection[str], now: datetime) -> Verdict | None:
    timeout = attempt.pool.node_lost_timeout
    for node, worker in zip(attempt.nodes, workers, strict=True):
        ended = worker.phase is Phase.ENDED
        if node not in down or (ended and worker.trouble not in (Trouble.EVICTED, Trouble.DELETED)):
            continue
        if ended or _waited(attempt.lost_since, timeout, now):
            return Verdict(f"Node lost: {node} stopped answering.", Outcome.NODE_LOST)
        return Verdict(
            f"Node lost: {node} does not answer. If it is not back within {format_duration(timeout)}, "
            "this returns to the queue, at no cost to its restarts."
        )
    return None


def _interruption(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    for node, worker in zip(attempt.nodes, workers, strict=True):
        if worker.trouble is Trouble.EVICTED:
            return Verdict(f"Interrupted on {node}{_because(worker)}", Outcome.EVICTED)
        if worker.trouble is Trouble.MISPLACED and worker.phase is Phase.ENDED:
            return Verdict(f"Node {node} refused it{_because(worker)}", Outcome.MISPLACED)
    return None


def _failure(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    failed = [
        (index, worker)
        for index, worker in enumerate(workers)
        if worker.trouble in (Trouble.UNSTARTABLE, Trouble.OVERSTEPPED)
        or (worker.phase is Phase.ENDED and worker.trouble is not Trouble.DELETED and worker.exit_code != 0)
    ]
    if not failed:
        return None
    index, worker = min(failed, key=lambda pair: pair[1].ended_at.timestamp() if pair[1].ended_at else float("inf"))
    who, code = f"Worker {index}" if len(workers) > 1 else "It", worker.exit_code
    if worker.trouble is Trouble.UNSTARTABLE:
        return Verdict(f"{who} could not start{_because(worker)}", Outcome.START_FAILED)
    if worker.trouble is Trouble.OUT_OF_MEMORY:
        advice = f"its limit is {about_memory(attempt.memory)}. Ask for more with resources.memory."
        return Verdict(f"{who} ran out of memory: {advice}", Outcome.OUT_OF_MEMORY, code)
    if worker.trouble is Trouble.OVERSTEPPED or code is None:
        return Verdict(f"{who} was stopped by its node{_because(worker)}", Outcome.FAILED, code)
    if code - 128 in set(signal.Signals):
        killed = f"was killed by {signal.Signals(code - 128).name} (exit code {code}), cause unknown"
        return Verdict(f"{who} {killed}. Its log may say more.", Outcome.FAILED, code)
    return Verdict(f"{who} failed with exit code {code}. Its log may say why.", Outcome.FAILED, code)


def _deletion(workers: list[WorkerStatus], seen: Observation) -> Verdict | None:
    if seen.exists and not any(worker.trouble is Trouble.DELETED for worker in workers):
        return None
    what = "pod" if seen.exists else "Job"
    return Verdict(f"Its {what} was deleted outside Turnwell, before it was seen to finish.", Outcome.DELETED)


def _out_of_time(attempt: Attempt, deadline: datetime | None, now: datetime) -> Verdict | None:
    if not deadline or now < deadline:
        return None
    return Verdict(
        f"It reached its time limit of {format_duration(attempt.workload.time_limit or 0)}.", Outcome.TIMED_OUT
    )


def _no_node(attempt: Attempt, now: datetime) -> Verdict | None:
    if NEW_NODE not in attempt.nodes:
        return None
    pool, patience = attempt.pool, format_duration(attempt.pool.scale_up_timeout)
    if _waited(attempt.launched_at, pool.scale_up_timeout, now):
        return Verdict(f"No node was added to pool {pool.name} within {patience}.", Outcome.NO_NODE)
    return None


def _slow_start(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    pool = attempt.pool
    patience = format_duration(pool.start_timeout)
    for node, worker in zip(attempt.nodes, workers, strict=True):
        if not is_troubled(worker, node):
            continue
        expired = _waited(attempt.troubled_since, pool.start_timeout, now)
        if worker.trouble is Trouble.MISPLACED:
            reason = f"Kubernetes cannot place it on {node}{_because(worker)}"
            return (
                Verdict(reason, Outcome.MISPLACED) if expired else Verdict(f"{reason} It is requeued after {patience}.")
            )
        if expired:
            return Verdict(f"It could not start within {patience}{_because(worker)}", Outcome.START_FAILED)
        return Verdict(f"It cannot start yet{_because(worker)} It fails if that lasts {patience}.")
    pulling = NEW_NODE not in attempt.nodes and any(each.phase is Phase.PENDING for each in workers)
    if pulling and _waited(attempt.launched_at, pool.pull_timeout, now):
        waited = format_duration(pool.pull_timeout)
        return Verdict(
            f"It had not started after {waited}, the pool's limit for pulling an image.", Outcome.START_FAILED
        )
    return None


def _waited(since: datetime | None, seconds: int, now: datetime) -> bool:
    return since is not None and now - since >= timedelta(seconds=seconds)


def _because(worker: WorkerStatus) -> str:
    return f": {worker.message}." if worker.message else "."
