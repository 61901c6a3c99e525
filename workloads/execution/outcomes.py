"""Judges what a backend has observed. No database, no clock of its own."""

import signal
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from quotas.models import Window
from quotas.scheduler.work import NEW_NODE, format_node_names
from turnwell.quantities import format_duration, format_memory_rounded
from workloads.backends.protocol import FailureReason, Observation, Phase, WorkerStatus
from workloads.execution.agent_reports import is_only_storing
from workloads.models import Attempt
from workloads.scheduling.drains import stop_time
from workloads.specs.states import Outcome

_GONE = WorkerStatus(Phase.ENDED, FailureReason.DELETED)
_LOG_MAY_SAY_MORE = " Its log may say more."
_LOG_MAY_SAY_WHY = " Its log may say why."


@dataclass(frozen=True)
class Verdict:
    """Without an outcome, the attempt goes on, and `reason` says how it is doing."""

    reason: str
    outcome: Outcome | None = None
    exit_code: int | None = None
    culprit: int | None = None


def statuses(attempt: Attempt, seen: Observation) -> list[WorkerStatus]:
    """One for every worker, present or not."""
    absent = seen.absent or (WorkerStatus(Phase.PENDING) if seen.exists else _GONE)
    return [seen.workers.get(index, absent) for index in range(len(attempt.nodes))]


def without_log_advice(reason: str) -> str:
    """For a message that goes on to quote the log."""
    return reason.replace(_LOG_MAY_SAY_MORE, "").replace(_LOG_MAY_SAY_WHY, "")


def is_troubled(worker: WorkerStatus, node: str) -> bool:
    if node == NEW_NODE and worker.trouble is FailureReason.MISPLACED:
        return False  # being unschedulable is how it asks for a node
    return worker.phase is Phase.PENDING and worker.trouble in (FailureReason.STUCK, FailureReason.MISPLACED)


def classify_outcome(
    attempt: Attempt,
    seen: Observation,
    down: Collection[str],
    cordoned: Collection[str],
    drain: Window | None,
    now: datetime,
) -> Verdict | None:
    """`down` names its nodes that do not answer. None means that there is nothing to remark on.

    A cause is looked for before its effects: when a node dies, the other workers of a gang fail too.
    """
    workers = statuses(attempt, seen)
    return (
        success(attempt, workers)
        or _lost_node(attempt, workers, down, now)
        or _interruption(attempt, workers, cordoned if seen.exists else ())
        or _failure(attempt, workers)
        or _deletion(workers, seen)
        or (None if is_only_storing(workers) else _out_of_time(attempt, now))
        or _drained(attempt, drain, now)
        or _no_node(attempt, now)
        or _slow_start(attempt, workers, now)
    )


def success(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    """Every rank must have finished. Under a launcher, the workers only serve it."""
    harmless = (None, FailureReason.OUT_OF_MEMORY)
    workers = workers[-1:] if attempt.launcher_node else workers
    if not all(each.phase is Phase.ENDED and each.exit_code == 0 and each.trouble in harmless for each in workers):
        return None
    reason = "Finished with exit code 0."
    if any(each.trouble for each in workers):
        reason += f" Warning: one of its processes was killed for passing the memory limit of {format_memory_rounded(attempt.memory)}."  # noqa: E501
    return Verdict(reason, Outcome.SUCCEEDED, 0)


def _lost_node(attempt: Attempt, workers: list[WorkerStatus], down: Collection[str], now: datetime) -> Verdict | None:
    timeout = attempt.pool.node_lost_timeout
    for node, worker in zip(attempt.nodes, workers, strict=True):
        ended = worker.phase is Phase.ENDED
        if node not in down or (ended and worker.trouble not in (FailureReason.EVICTED, FailureReason.DELETED)):
            continue
        if ended or _waited(attempt.lost_since, timeout, now):
            return Verdict(f"Node lost: {node} stopped answering.", Outcome.NODE_LOST)
        return Verdict(
            f"Node lost: {node} does not answer. If it is not back within {format_duration(timeout)}, "
            "this returns to the queue, at no cost to its restarts."
        )
    return None


def _interruption(attempt: Attempt, workers: list[WorkerStatus], cordoned: Collection[str]) -> Verdict | None:
    for node, worker in zip(attempt.nodes, workers, strict=True):
        if worker.trouble is FailureReason.DELETED and node in cordoned:  # as by `kubectl drain --disable-eviction`
            return Verdict(f"Interrupted on {node}: its pod was deleted while that is cordoned.", Outcome.EVICTED)
        if worker.trouble is FailureReason.EVICTED:
            return Verdict(f"Interrupted on {node}{_because(worker)}", Outcome.EVICTED)
        if worker.trouble is FailureReason.MISPLACED and worker.phase is Phase.ENDED:
            return Verdict(f"Node {node} refused it{_because(worker)}", Outcome.MISPLACED)
    return None


def _failure(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    workload, size = attempt.workload, attempt.size
    # A worker that has gone before its launcher starts can never be logged in to.
    must_stay = size.launcher and workers[-1].phase is Phase.PENDING
    failed = {
        index: worker.ended_at.timestamp() if worker.ended_at else inf
        for index, worker in enumerate(workers)
        if worker.trouble in (FailureReason.UNSTARTABLE, FailureReason.OVERSTEPPED)
        or (
            # The rest of a gang would wait for a failed worker for as long as that stores its files.
            (worker.phase is Phase.ENDED or (worker.is_storing and len(workers) > 1))
            and worker.trouble is not FailureReason.DELETED
            and (worker.exit_code != 0 or must_stay)
        )
    }
    if not failed:
        return None
    # Kubernetes tells whole seconds. Within one, a known cause is likelier to be the first than a plain exit.
    index = min(failed, key=lambda index: (failed[index], workers[index].trouble is None))
    memory = size.launcher.memory if size.launcher and index == size.workers else size.each.memory
    how, outcome = _how_it_failed(workers[index], memory)
    reason = f"{workload.name_of(index)} {how}"
    if ties := [
        str(other)
        for other in failed
        if other != index and other < size.workers and failed[other] == failed[index] < inf
    ]:
        reason += f" In the same second, so did worker {format_node_names(ties)}."
    return Verdict(reason, outcome, workers[index].exit_code, index)


def _how_it_failed(worker: WorkerStatus, memory: int) -> tuple[str, Outcome]:
    code = worker.exit_code
    if worker.trouble is FailureReason.UNSTARTABLE:
        return f"could not start{_because(worker)}", Outcome.START_FAILED
    if worker.trouble is FailureReason.LATE:
        return f"gave up{_because(worker)}", Outcome.FAILED
    if worker.trouble is FailureReason.OUT_OF_MEMORY:
        advice = f"its limit is {format_memory_rounded(memory)}. Ask for more with resources.memory."
        return f"ran out of memory: {advice}", Outcome.OUT_OF_MEMORY
    if worker.trouble is FailureReason.OVERSTEPPED or code is None:
        return f"was stopped by its node{_because(worker)}", Outcome.FAILED
    if code == 0:
        return (
            "exited before the launcher could log in. An MPI worker's command must stay, as `sshd -De` does.",
            Outcome.FAILED,
        )
    if code - 128 in set(signal.Signals):
        killed = f"was killed by {signal.Signals(code - 128).name} (exit code {code}), cause unknown"
        return f"{killed}.{_LOG_MAY_SAY_MORE}", Outcome.FAILED
    return f"failed with exit code {code}.{_LOG_MAY_SAY_WHY}", Outcome.FAILED


def _deletion(workers: list[WorkerStatus], seen: Observation) -> Verdict | None:
    if seen.exists and not any(worker.trouble is FailureReason.DELETED for worker in workers):
        return None
    what = "pod" if seen.exists else "Job"
    return Verdict(f"Its {what} was deleted outside Turnwell, before it was seen to finish.", Outcome.DELETED)


def _drained(attempt: Attempt, drain: Window | None, now: datetime) -> Verdict | None:
    if not drain or now < stop_time(attempt, drain):
        return None
    return Verdict(f"Stopped for maintenance. {drain.sentence}", Outcome.DRAINED)


def _out_of_time(attempt: Attempt, now: datetime) -> Verdict | None:
    if not attempt.deadline or now < attempt.deadline:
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
        if worker.trouble is FailureReason.MISPLACED:
            reason = f"Kubernetes cannot place it on {node}{_because(worker)}"
            return (
                Verdict(reason, Outcome.MISPLACED) if expired else Verdict(f"{reason} It is requeued after {patience}.")
            )
        if expired:
            return Verdict(f"It could not start within {patience}{_because(worker)}", Outcome.START_FAILED)
        return Verdict(f"It cannot start yet{_because(worker)} It fails if that lasts {patience}.")
    pending = [index for index, each in enumerate(workers) if each.phase is Phase.PENDING and not each.is_prepared]
    if NEW_NODE in attempt.nodes or not any(each.phase is Phase.PENDING for each in workers):
        return None
    index = next((index for index in pending if workers[index].message), pending[0] if pending else 0)
    who, worker = attempt.workload.name_of(index), workers[index]
    if _waited(attempt.launched_at, pool.pull_timeout, now):
        limit = f"{format_duration(pool.pull_timeout)}, the pool's limit for pulling an image and mounting volumes"
        return Verdict(f"{who} had not started after {limit}{_because(worker)}", Outcome.START_FAILED)
    return Verdict(f"{who} has not started yet{_because(worker)}") if worker.message else None


def _waited(since: datetime | None, seconds: int, now: datetime) -> bool:
    return since is not None and now - since >= timedelta(seconds=seconds)


def _because(worker: WorkerStatus) -> str:
    return f": {worker.message}." if worker.message else "."
