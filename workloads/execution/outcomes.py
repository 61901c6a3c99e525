"""Decides from an observation whether an attempt has ended, and how. It reads no clock, and saves nothing."""

import signal
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import inf

from quotas.models import Window
from quotas.scheduler.work import NEW_NODE, format_node_names
from turnwell.quantities import format_duration, format_memory, format_memory_rounded
from workloads.backends.protocol import FailureReason, Observation, Phase, WorkerStatus
from workloads.execution.agent_reports import is_only_storing
from workloads.execution.full_disks import Blame, blame_for_full_disk
from workloads.models import Attempt
from workloads.scheduling.drains import stop_time
from workloads.specs.states import Outcome

QUOTA_WAIT_SECONDS = 60  # for which an attempt keeps its GPUs while its namespace's quota is full
_CANNOT_START_YET = FailureReason.STUCK, FailureReason.MISPLACED, FailureReason.QUOTA_FULL
_DELETED_WORKER = WorkerStatus(Phase.ENDED, FailureReason.DELETED)


@dataclass(frozen=True)
class Verdict:
    """Without an outcome the attempt goes on, and `reason` says what it is waiting for."""

    reason: str
    outcome: Outcome | None = None
    exit_code: int | None = None
    culprit: int | None = None  # the index of the worker that failed first


def worker_statuses(attempt: Attempt, observation: Observation) -> list[WorkerStatus]:
    """A status for every worker, whether or not the backend has its pod."""
    absent = observation.absent or (WorkerStatus(Phase.PENDING) if observation.exists else _DELETED_WORKER)
    return [observation.workers.get(index, absent) for index in range(len(attempt.nodes))]


def is_stuck(worker: WorkerStatus, node: str) -> bool:
    """Whether the worker cannot start, so that the pool's start timeout applies."""
    if node == NEW_NODE and worker.failure_reason is FailureReason.MISPLACED:
        return False  # An unschedulable pod is how the autoscaler is asked for a node.
    return worker.phase is Phase.PENDING and worker.failure_reason in _CANNOT_START_YET


def has_elapsed(since: datetime | None, seconds: int, now: datetime) -> bool:
    return since is not None and now - since >= timedelta(seconds=seconds)


def classify_outcome(
    attempt: Attempt,
    observation: Observation,
    *,
    down_nodes: Collection[str],
    cordoned_nodes: Collection[str],
    drain: Window | None,
    now: datetime,
) -> Verdict | None:
    """Returns None if the attempt is going as it should.

    A cause is checked before its effects: when a node dies, the other workers of a gang fail too.
    """
    workers = worker_statuses(attempt, observation)
    return (
        check_success(attempt, workers)
        or _check_lost_node(attempt, workers, down_nodes, now)
        or _check_full_disk(attempt, workers, now)
        or _check_interruption(attempt, workers, cordoned_nodes if observation.exists else ())
        or _check_missing_shell(attempt, workers)
        or _check_failure(attempt, workers)
        or _check_deletion(workers, observation)
        or _check_time_limit(attempt, workers, now)
        or _check_drain(attempt, drain, now)
        or _check_namespace_rules(attempt, workers, now)
        or _check_scale_up(attempt, now)
        or _check_stuck_worker(attempt, workers, now)
        or _check_slow_start(attempt, workers, now)
    )


def check_success(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    """Every worker must have exited with 0. If there is a launcher, only it counts: the workers just serve it."""
    if attempt.launcher_node:
        workers = workers[-1:]
    for worker in workers:
        if worker.phase is not Phase.ENDED or worker.exit_code != 0:
            return None
        if worker.failure_reason not in (None, FailureReason.OUT_OF_MEMORY):
            return None
    reason = "Finished with exit code 0."
    if any(worker.failure_reason for worker in workers):
        limit = format_memory_rounded(attempt.memory)
        reason += f" Warning: one of its processes was killed for passing the memory limit of {limit}."
    return Verdict(reason, Outcome.SUCCEEDED, exit_code=0)


def _check_lost_node(
    attempt: Attempt, workers: list[WorkerStatus], down_nodes: Collection[str], now: datetime
) -> Verdict | None:
    timeout_seconds = attempt.pool.node_lost_timeout
    for node, worker in zip(attempt.nodes, workers, strict=True):
        has_ended = worker.phase is Phase.ENDED
        ended_by_itself = has_ended and worker.failure_reason not in (FailureReason.EVICTED, FailureReason.DELETED)
        if node not in down_nodes or ended_by_itself:
            continue
        if has_ended or has_elapsed(attempt.lost_since, timeout_seconds, now):
            return Verdict(f"Node lost: {node} stopped answering.", Outcome.NODE_LOST)
        return Verdict(
            f"Node lost: {node} does not answer. If it is not back within {format_duration(timeout_seconds)}, "
            "this returns to the queue, at no cost to its restarts."
        )
    return None


def _check_full_disk(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    interruption = None
    for member, (node, worker) in enumerate(zip(attempt.nodes, workers, strict=True)):
        if worker.failure_reason is not FailureReason.OUT_OF_DISK and not worker.disk_pressure:
            continue
        name = attempt.workload.name_of(member)
        disk = attempt.resources_of(member).disk
        field = "launcher.resources.disk" if member == attempt.size.workers else "resources.disk"
        advice = f"with {field}, keep fewer checkpoints, or write to a volume."
        blame = blame_for_full_disk(attempt, member, worker.disk_pressure, now) if worker.disk_pressure else None
        if worker.failure_reason is FailureReason.OUT_OF_DISK or blame is Blame.GUILTY:
            if disk:
                reason = f"{name} ran out of disk: it asked for {format_memory(disk)}, and used more. Ask for more"
            elif blame:
                reason = f"{name} filled the disk of {node}, and was evicted. Ask for the disk that it needs"
            else:
                reason = f"{name} ran out of disk: it passed its namespace's default limit. Ask for what it needs"
            return Verdict(f"{reason} {advice}", Outcome.OUT_OF_DISK, worker.exit_code, culprit=member)
        if blame is Blame.SUSPECTED:
            reason = f"Interrupted on {node}: the node ran out of disk. If this wrote much there, ask for disk {advice}"
            interruption = Verdict(reason, Outcome.EVICTED, culprit=member)
        elif not interruption:
            interruption = Verdict(f"Interrupted on {node}: something else filled the node's disk.", Outcome.EVICTED)
    return interruption


def _check_interruption(
    attempt: Attempt, workers: list[WorkerStatus], cordoned_nodes: Collection[str]
) -> Verdict | None:
    for node, worker in zip(attempt.nodes, workers, strict=True):
        # `kubectl drain --disable-eviction` cordons a node and deletes its pods.
        if worker.failure_reason is FailureReason.DELETED and node in cordoned_nodes:
            return Verdict(f"Interrupted on {node}: the node is cordoned, and its pod was deleted.", Outcome.EVICTED)
        if worker.failure_reason is FailureReason.EVICTED:
            return Verdict(f"Interrupted on {node}{_detail(worker)}", Outcome.EVICTED)
        if worker.failure_reason is FailureReason.MISPLACED and worker.phase is Phase.ENDED:
            return Verdict(f"Node {node} refused it{_detail(worker)}", Outcome.MISPLACED)
    return None


def _check_missing_shell(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    if not any(worker.failure_reason is FailureReason.NO_SHELL for worker in workers):
        return None
    if attempt.shared_gpu:
        return Verdict("Its image has no sh, so only variables hold it to its part of the GPU.", Outcome.NO_SHELL)
    cause = "Its image has no sh with which to add the GPU driver's folders, so it keeps the image's own search paths."
    return Verdict(f"{cause} If it then finds no driver, set LD_LIBRARY_PATH and PATH in its env.", Outcome.NO_SHELL)


def _check_failure(attempt: Attempt, workers: list[WorkerStatus]) -> Verdict | None:
    size = attempt.size
    awaits_launcher = bool(size.launcher) and workers[-1].phase is Phase.PENDING
    failed_at = {
        index: worker.ended_at.timestamp() if worker.ended_at else inf
        for index, worker in enumerate(workers)
        if _has_failed(worker, is_in_gang=len(workers) > 1, awaits_launcher=awaits_launcher)
    }
    if not failed_at:
        return None
    # Kubernetes reports whole seconds. Within one, a known cause is likelier to have come first than a plain exit.
    culprit = min(failed_at, key=lambda index: (failed_at[index], workers[index].failure_reason is None))
    description, outcome = _describe_failure(workers[culprit], memory_limit=attempt.resources_of(culprit).memory)
    reason = f"{attempt.workload.name_of(culprit)} {description}"
    simultaneous = [
        str(index)
        for index, ended_at in failed_at.items()
        if index != culprit and index < size.workers and ended_at == failed_at[culprit] and ended_at != inf
    ]
    if simultaneous:
        reason += f" In the same second, so did worker {format_node_names(simultaneous)}."
    return Verdict(reason, outcome, exit_code=workers[culprit].exit_code, culprit=culprit)


def _has_failed(worker: WorkerStatus, *, is_in_gang: bool, awaits_launcher: bool) -> bool:
    if worker.failure_reason in (FailureReason.UNSTARTABLE, FailureReason.OVERSTEPPED):
        return True
    if worker.failure_reason is FailureReason.DELETED:
        return False
    # In a gang a failure counts at once, or the other workers would wait for as long as this one stores its files.
    has_exited = worker.phase is Phase.ENDED or (worker.is_storing and is_in_gang)
    # A launcher can never log in to a worker that has exited before it, even with exit code 0.
    return has_exited and (worker.exit_code != 0 or awaits_launcher)


def _describe_failure(worker: WorkerStatus, *, memory_limit: int) -> tuple[str, Outcome]:
    code = worker.exit_code
    if worker.failure_reason is FailureReason.UNSTARTABLE:
        return f"could not start{_detail(worker)}", Outcome.START_FAILED
    if worker.failure_reason is FailureReason.LATE:
        return f"gave up{_detail(worker)}", Outcome.FAILED
    if worker.failure_reason is FailureReason.OUT_OF_MEMORY:
        limit = format_memory_rounded(worker.memory_limit or memory_limit)
        return f"ran out of memory: its limit is {limit}. Ask for more with resources.memory.", Outcome.OUT_OF_MEMORY
    if worker.failure_reason is FailureReason.OVERSTEPPED or code is None:
        return f"was stopped by its node{_detail(worker)}", Outcome.FAILED
    if code == 0:
        advice = "An MPI worker's command must stay, as `sshd -De` does."
        return f"exited before the launcher could log in. {advice}", Outcome.FAILED
    if code - 128 in set(signal.Signals):
        return f"was killed by {signal.Signals(code - 128).name} (exit code {code}), cause unknown.", Outcome.FAILED
    return f"failed with exit code {code}.", Outcome.FAILED


def _check_deletion(workers: list[WorkerStatus], observation: Observation) -> Verdict | None:
    if observation.exists and not any(worker.failure_reason is FailureReason.DELETED for worker in workers):
        return None
    deleted = "pod" if observation.exists else "Job"
    return Verdict(f"Its {deleted} was deleted outside Turnwell, before it was seen to finish.", Outcome.DELETED)


def _check_time_limit(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    if is_only_storing(workers) or not attempt.deadline or now < attempt.deadline:
        return None
    limit = format_duration(attempt.workload.time_limit or 0)
    return Verdict(f"It reached its time limit of {limit}.", Outcome.TIMED_OUT)


def _check_drain(attempt: Attempt, drain: Window | None, now: datetime) -> Verdict | None:
    if not drain or now < stop_time(attempt, drain):
        return None
    return Verdict(f"Stopped for maintenance. {drain.description}", Outcome.DRAINED)


def _check_namespace_rules(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    for worker in workers:
        if worker.failure_reason is FailureReason.OUTDATED:
            return Verdict(f"The rules of namespace {attempt.namespace} have just changed.", Outcome.RULES_CHANGED)
        if worker.failure_reason is FailureReason.QUOTA_FULL:
            reason = f"It waits for room in its namespace's quota{_detail(worker)}"
            has_waited = has_elapsed(attempt.failing_since, QUOTA_WAIT_SECONDS, now)
            return Verdict(reason, Outcome.QUOTA_FULL if has_waited else None)
    return None


def _check_scale_up(attempt: Attempt, now: datetime) -> Verdict | None:
    pool = attempt.pool
    if NEW_NODE not in attempt.nodes or not has_elapsed(attempt.launched_at, pool.scale_up_timeout, now):
        return None
    timeout = format_duration(pool.scale_up_timeout)
    return Verdict(f"No node was added to pool {pool.name} within {timeout}.", Outcome.NO_NODE)


def _check_stuck_worker(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    for node, worker in zip(attempt.nodes, workers, strict=True):
        if not is_stuck(worker, node):
            continue
        timeout = format_duration(attempt.pool.start_timeout)
        has_timed_out = has_elapsed(attempt.failing_since, attempt.pool.start_timeout, now)
        if worker.failure_reason is FailureReason.MISPLACED:
            reason = f"Kubernetes cannot place it on {node}{_detail(worker)}"
            if has_timed_out:
                return Verdict(reason, Outcome.MISPLACED)
            return Verdict(f"{reason} It is requeued after {timeout}.")
        if has_timed_out:
            return Verdict(f"It could not start within {timeout}{_detail(worker)}", Outcome.START_FAILED)
        return Verdict(f"It cannot start yet{_detail(worker)} It fails if that lasts {timeout}.")
    return None


def _check_slow_start(attempt: Attempt, workers: list[WorkerStatus], now: datetime) -> Verdict | None:
    pending = [index for index, worker in enumerate(workers) if worker.phase is Phase.PENDING]
    if NEW_NODE in attempt.nodes or not pending:
        return None
    # A prepared worker waits only for the others, so the reason names one that is not, preferably with a message.
    unprepared = [index for index in pending if not workers[index].is_prepared]
    with_message = [index for index in unprepared if workers[index].message]
    index = (with_message or unprepared or [0])[0]
    name = attempt.workload.name_of(index)
    worker = workers[index]
    timeout_seconds = attempt.pool.pull_timeout
    if has_elapsed(attempt.launched_at, timeout_seconds, now):
        limit = f"{format_duration(timeout_seconds)}, the pool's limit for pulling an image and mounting volumes"
        return Verdict(f"{name} had not started after {limit}{_detail(worker)}", Outcome.START_FAILED)
    return Verdict(f"{name} has not started yet{_detail(worker)}") if worker.message else None


def _detail(worker: WorkerStatus) -> str:
    """Ends a sentence, with the backend's message if there is one."""
    return f": {worker.message}." if worker.message else "."
