"""Reconciles an attempt: takes it one step further, from whatever the database and the backend hold now.

An attempt is launched, and then monitored until it has an outcome. Whatever still runs is stopped, the attempt is
finished, and its objects are cleaned up. Every step is safe to run twice, late, or after a crash at any point. No
transaction is open while the backend is called.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from core.db.sql import fetch_by_ids, fetch_related, fetch_rows
from core.log_context import log_fields
from quotas.models import Window
from quotas.models.windows import windows_affecting
from quotas.scheduler.topology import level_spans
from quotas.scheduler.work import NEW_NODE
from quotas.selectors.node_domains import domains_by_node
from quotas.services.enqueueing import Change, enqueue_scheduling, record_changes, request_cycles
from tenants.auth.principal import Principal
from turnwell.quantities import format_duration
from workloads import logs
from workloads.accounting.spending import invalidate_spending_for
from workloads.backends.protocol import (
    BackendError,
    Denied,
    FailureReason,
    Observation,
    Phase,
    Rejected,
    WorkerStatus,
    status_after,
)
from workloads.execution import shared_gpus
from workloads.execution.activity import mean_activity
from workloads.execution.agent_reports import check_agents, finalize_files, is_only_storing
from workloads.execution.bad_nodes import review_nodes
from workloads.execution.failed_ranks import first_failing_rank
from workloads.execution.git_commits import has_new_commits, pin_commits
from workloads.execution.idle_gpus import idle_gpus_warning
from workloads.execution.idle_workspaces import idle_warning, stop_if_idle
from workloads.execution.launch_inputs import LaunchBatchCache, launch_inputs_for
from workloads.execution.no_output_timeout import stop_if_silent
from workloads.execution.outcomes import (
    Verdict,
    check_success,
    classify_outcome,
    has_elapsed,
    is_stuck,
    worker_statuses,
)
from workloads.execution.progress import saved_until
from workloads.execution.restarts import next_transition
from workloads.lifecycle.dispatch import backend_of, installation_key, plan_of
from workloads.lifecycle.stopping import announce_stop
from workloads.lifecycle.transitions import (
    can_transition,
    lock_workload,
    nominate_moved_workload,
    set_reason,
    transition,
)
from workloads.models import Attempt, TimelineEntry
from workloads.scheduling.decisions import status_message
from workloads.scheduling.drains import drain_notice, first_drain, stop_time
from workloads.scheduling.retries import node_to_blame, record_failure
from workloads.specs.states import DELIBERATE_STOPS, Outcome, State, Trigger

FAST_POLL = timedelta(seconds=3)
SLOW_POLL = timedelta(seconds=60)
FIRST_POLL = timedelta(minutes=5)  # after a launch, unless the watcher reports a change earlier
STOP_MARGIN = timedelta(seconds=30)  # after the grace period and the time for uploads. Then the pods are deleted.
LOG_TIMEOUT = timedelta(minutes=10)  # for which an ended attempt's Job is kept because its log cannot be read

# The related rows that the reconciler reads.
ATTEMPT_RELATIONS = "pool", "cluster", "workload__project", "workload__requester", "workload__code"


def attempt_lock_name(attempt_id: int) -> str:
    return f"attempt:{attempt_id}"


def reconcile_attempt(attempt_id: int) -> bool:
    """Returns False at once if another thread or process is reconciling the attempt."""
    with exclusive(attempt_lock_name(attempt_id), wait=False) as held:
        if held:
            for attempt in fetch_by_ids(Attempt, [attempt_id]):
                fetch_related([attempt], *ATTEMPT_RELATIONS)
                AttemptReconciler(attempt, installation_key()).reconcile()
        return held


class AttemptReconciler:
    """Runs one step. The caller holds the attempt's `exclusive` lock, and passes the installation's key."""

    def __init__(self, attempt: Attempt, key: str, batch: LaunchBatchCache | None = None) -> None:
        self.attempt = attempt
        self.batch = batch
        self.plan = plan_of(attempt, key)
        self.backend = backend_of(attempt.cluster, key)
        self.down_nodes: set[str] = set()
        self.cordoned_nodes: set[str] = set()

    def reconcile(self) -> None:
        attempt = self.attempt
        if attempt.cluster.error:  # Calling a cluster that is known to be down would only tie up a worker.
            self._wait_for_cluster(attempt.cluster.unavailable_reason)
            return
        try:
            with log_fields(workload=attempt.workload.key, attempt=attempt.number):
                if attempt.ended_at:
                    self._clean_up()
                elif attempt.launched_at or attempt.outcome:
                    self._monitor()
                else:
                    self._launch()
        except BackendError as error:
            self._wait_for_cluster(f"Cluster {attempt.cluster.name} cannot be reached: {error}.")

    def _launch(self) -> None:
        attempt = self.attempt
        try:
            plan = launch_inputs_for(self.plan, attempt, self.batch)
            logs.remember_secrets(attempt, plan.inputs.masked)
            with shared_gpus.joining(attempt):
                is_new = self.backend.launch(replace(plan, shared_gpu=attempt.shared_gpu))
        except (Denied, Rejected) as error:
            self._update_status(Observation(exists=True, absent=status_after(error)))
            if attempt.outcome:
                self._monitor()
            return
        now = timezone.now()
        attempt.launched_at = now
        attempt.failing_since = None
        attempt.run_as = plan.inputs.run_as.model_dump(exclude_defaults=True)
        # The watcher will report every change to a new Job. Changes to one that existed may already have been missed.
        first_timeout = timedelta(seconds=min(attempt.pool.pull_timeout, attempt.pool.scale_up_timeout))
        _save_launch(attempt, check_at=now + min(FIRST_POLL, first_timeout) if is_new else now)

    def _monitor(self) -> None:
        attempt = self.attempt
        observation = self._observe()
        observed_workers = observation.workers.values()
        if not attempt.launched_at and any(map(_has_run, observed_workers)):
            # The process that launched the attempt died, or got no response, before it could record the launch.
            attempt.launched_at = timezone.now()
            self._update(launched_at=attempt.launched_at)
        if has_new_commits(attempt, observed_workers):
            with self._workload_locked():
                pin_commits(attempt, observed_workers)
        if observation.assembled and not attempt.outcome:
            observation = self._start_workers(observation)
        self._record_new_nodes(observation)
        self._read_node_conditions()
        if attempt.started_at and not attempt.outcome and not self.down_nodes and attempt.workload.tool_port:
            stop_if_idle(attempt)
        self._update_status(observation)

        workers = worker_statuses(attempt, observation)
        occupied_nodes = self._occupied_nodes(workers)
        has_lost_nodes = has_elapsed(attempt.lost_since, attempt.pool.node_lost_timeout, timezone.now())
        is_over = not occupied_nodes or (has_lost_nodes and occupied_nodes <= self.down_nodes)
        if attempt.outcome and is_over:
            self._finish(workers, abandoned_nodes=occupied_nodes)
            return
        is_storing = is_only_storing(workers)
        has_copied_all = self._copy_logs(observation)
        if has_copied_all and not attempt.outcome and not is_storing:
            stop_if_silent(attempt)
        if attempt.decided_at:
            self._stop_workers(attempt.decided_at, is_storing=is_storing)

    def _observe(self) -> Observation:
        try:
            return self.backend.observe(self.plan)
        except Denied:
            if self.attempt.launched_at:
                raise
            return Observation()  # The portal has created nothing in a namespace that it may not even read.

    def _start_workers(self, observation: Observation) -> Observation:
        """A failure counts against the start timeout, like anything else that keeps a pod from starting."""
        try:
            self.backend.start_workers(self.plan)
        except (BackendError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            stuck = WorkerStatus(Phase.PENDING, FailureReason.STUCK, f"the portal could not let it begin: {cause}")
            pending = {index: stuck for index, worker in observation.workers.items() if worker.phase is Phase.PENDING}
            return replace(observation, workers={**observation.workers, **pending})
        return observation

    def _record_new_nodes(self, observation: Observation) -> None:
        """Replaces each NEW_NODE by the node to which the cluster has bound that worker."""
        attempt = self.attempt
        bound = {index: worker.node for index, worker in observation.workers.items() if worker.node}
        nodes = [bound.get(index, name) if name == NEW_NODE else name for index, name in enumerate(attempt.nodes)]
        if nodes != attempt.nodes:
            attempt.nodes = nodes
            if attempt.domains:
                levels = [span["level"] for span in attempt.domains]
                labels = domains_by_node(attempt.cluster.nodes.filter(name__in=nodes), levels)
                attempt.domains = level_spans(levels, labels.values())
            self._update(nodes=nodes, domains=attempt.domains)
            enqueue_scheduling([attempt.pool_id], workload_id=attempt.workload_id)

    def _read_node_conditions(self) -> None:
        nodes = self.attempt.cluster.nodes
        ready = dict(nodes.filter(name__in=self.attempt.nodes, ready=True).values_list("name", "cordoned"))
        self.cordoned_nodes = {name for name, is_cordoned in ready.items() if is_cordoned}
        self.down_nodes = set(self.attempt.nodes) - {*ready, NEW_NODE}
        if self.down_nodes and settings.LOCAL_BACKEND:  # The processes of a simulated node outlive its removal.
            self.down_nodes = set(nodes.filter(name__in=self.down_nodes).values_list("name", flat=True))

    def _occupied_nodes(self, workers: list[WorkerStatus]) -> set[str]:
        pairs = zip(self.attempt.nodes, workers, strict=True)
        return {node for node, worker in pairs if worker.phase is not Phase.ENDED}

    def _update_status(self, observation: Observation) -> None:
        """Writes what was observed in one transaction: the start, an outcome or a reason, and the next poll."""
        attempt = self.attempt
        now = timezone.now()
        observation = _with_masked_messages(observation, attempt)
        workers = worker_statuses(attempt, observation)
        with self._workload_locked():
            progress_before = attempt.started_at, attempt.outcome
            if not attempt.started_at and all(map(_has_run, workers)):
                self._record_start(workers, now)
            if self._occupied_nodes(workers) & self.down_nodes:
                attempt.lost_since = attempt.lost_since or now
            elif not self.down_nodes:
                attempt.lost_since = None
            if any(map(is_stuck, workers, attempt.nodes)):
                attempt.failing_since = attempt.failing_since or now
            check_agents(attempt, workers)
            self._prefer_success(workers)

            drain = None
            verdict = None
            if not attempt.outcome:
                drain = first_drain(attempt, windows_affecting(attempt.pool))
                verdict = classify_outcome(
                    attempt,
                    observation,
                    down_nodes=self.down_nodes,
                    cordoned_nodes=self.cordoned_nodes,
                    drain=drain,
                    now=now,
                )
            if verdict:
                self._apply_verdict(verdict, workers)
            else:
                self._report_progress(workers, drain)

            is_changing = verdict or attempt.outcome or NEW_NODE in attempt.nodes
            attempt.check_at = now + FAST_POLL if is_changing else _next_routine_poll(attempt, drain, now)
            attempt.save(update_fields=["started_at", "lost_since", "failing_since", "check_at", "culprit"])
            if (attempt.started_at, attempt.outcome) != progress_before:
                record_changes([Change(attempt.pool_id, attempt.workload_id)])

    def _record_start(self, workers: list[WorkerStatus], now: datetime) -> None:
        attempt = self.attempt
        workload = attempt.workload
        # The time is clamped, because a node's clock differs from ours and Kubernetes rounds times down to seconds.
        last_started_at = max(worker.started_at or now for worker in workers)
        attempt.started_at = min(now, max(last_started_at, attempt.admitted_at))
        if can_transition(workload, Trigger.START):
            transition(workload, Trigger.START, status_message(attempt, running=True))
        if workload.storage_problem and not attempt.agents.exclude(problem="").exists():
            workload.storage_problem = ""  # The problem was the previous attempt's, and stays on the timeline.
            workload.save(update_fields=["storage_problem"])

    def _prefer_success(self, workers: list[WorkerStatus]) -> None:
        """Lets a success replace a preemption or a pause, if it is seen before any signal was sent.

        After a signal, exit code 0 proves nothing, since a program may exit with it on SIGTERM.
        """
        attempt = self.attempt
        if attempt.outcome not in DELIBERATE_STOPS or attempt.was_signalled:
            return
        success = check_success(attempt, workers)
        if success:
            attempt.outcome = ""
            attempt.decide(Outcome.SUCCEEDED, success.reason, exit_code=0)

    def _apply_verdict(self, verdict: Verdict, workers: list[WorkerStatus]) -> None:
        attempt = self.attempt
        if not verdict.outcome:
            set_reason(attempt.workload, verdict.reason)
            return
        attempt.decide(verdict.outcome, verdict.reason, verdict.exit_code)
        attempt.culprit = verdict.culprit
        # An attempt of which nothing runs is finished in this same step, so its workload never shows as stopping.
        if attempt.launched_at and self._occupied_nodes(workers):
            transition(attempt.workload, Trigger.STOP, verdict.reason)
        if verdict.outcome is Outcome.DRAINED:
            announce_stop(Principal.system(), attempt.workload, f"{verdict.reason} It returns to the queue.")

    def _report_progress(self, workers: list[WorkerStatus], drain: Window | None) -> None:
        workload = self.attempt.workload
        notice = drain_notice(drain) if drain and self.attempt.started_at else ""
        set_reason(workload, f"{self._progress_message(workers)} {notice}".strip(), on_timeline=False)
        if notice:
            TimelineEntry.objects.get_or_create(workload=workload, kind="maintenance", message=notice)

    def _progress_message(self, workers: list[WorkerStatus]) -> str:
        attempt = self.attempt
        cause = attempt.workload.ending_reason or attempt.reason
        if is_only_storing(workers) and not attempt.lost_since:
            return f"{cause} Its program has ended, and its files are being stored.".strip()
        if not attempt.outcome:
            status = status_message(attempt, running=attempt.workload.state == State.RUNNING)
            return " ".join(filter(None, [status, idle_warning(attempt), idle_gpus_warning(attempt)]))
        if attempt.lost_since:
            return f"{cause} Its node does not answer, and is given {format_duration(attempt.pool.node_lost_timeout)}."
        return f"{cause} It has up to {format_duration(self.plan.grace_period)} to exit."

    def _copy_logs(self, observation: Observation) -> bool:
        """Returns whether every worker's log could be read."""
        copied = 0
        for index, worker in observation.workers.items():
            if worker.phase is not Phase.PENDING and self.attempt.nodes[index] not in self.down_nodes:
                with suppress(BackendError):
                    if logs.copy_new_output(self.attempt, index, seconds=10):
                        copied += 1
        return copied == len(self.attempt.nodes)

    def _stop_workers(self, decided_at: datetime, *, is_storing: bool) -> None:
        """A program that has already ended gets no signal, so its exit code still says whether it succeeded."""
        time_to_stop = timedelta(seconds=self.plan.grace_period + self.plan.upload_timeout)
        is_overdue = timezone.now() > decided_at + time_to_stop + STOP_MARGIN
        if is_storing and not is_overdue:
            return
        if not self.attempt.was_signalled:
            self._update(was_signalled=True)
        if is_overdue:
            self.backend.remove(self.plan)
        else:
            self.backend.stop(self.plan)

    def _finish(self, workers: list[WorkerStatus], abandoned_nodes: set[str]) -> None:
        """Saves the logs, deletes the Job, and then ends the attempt and moves its workload in one transaction."""
        attempt = self.attempt
        if self._save_logs(unreadable_nodes=self.down_nodes):
            with suppress(Denied):  # `_clean_up` tries again, so that the attempt is not charged for GPUs meanwhile.
                self.backend.remove(self.plan)
        with suppress(Denied):  # before the scheduler can give the GPU to other work, which would wait for it
            shared_gpus.leave(attempt, self.backend)
        now = timezone.now()
        rank = first_failing_rank(attempt)
        with self._workload_locked():
            last_ended_at = max(worker.ended_at or now for worker in workers)
            attempt.ended_at = min(now, max(last_ended_at, attempt.started_at or attempt.admitted_at))
            attempt.abandoned_nodes = sorted(abandoned_nodes)
            attempt.check_at = now + FAST_POLL
            if attempt.exit_code is None:
                attempt.exit_code = workers[-1 if attempt.launcher_node else 0].exit_code
            if rank is not None:
                attempt.reason += f" The first rank to fail was rank {rank}."
            if attempt.charges_gpus:
                attempt.gpu_seconds = attempt.used_gpus * (attempt.ended_at - attempt.admitted_at).total_seconds()
            finalize_files(attempt, workers)
            attempt.blamed_node = node_to_blame(attempt)
            attempt.busy = mean_activity(attempt)
            attempt.saved_until = saved_until(attempt)
            result_fields = "outcome", "reason", "exit_code", "fell_back", "blamed_node", "abandoned_nodes"
            attempt.save(update_fields=[*result_fields, "ended_at", "check_at", "gpu_seconds", "busy", "saved_until"])
            invalidate_spending_for(attempt)
            record_failure(attempt, now)

            workload = attempt.workload
            workload.ran_for += attempt.running_time.total_seconds()
            if attempt.was_moved:
                workload.moves += 1
                workload.retry_at = (
                    None  # or it might avoid the very node that is kept for it, after an earlier failure
                )
            elif attempt.outcome == Outcome.PREEMPTED:
                workload.preemptions += 1
            workload.save(update_fields=["ran_for", "preemptions", "moves", "retry_at"])
            trigger, message = next_transition(workload, attempt)
            transition(workload, trigger, message)
            if attempt.moves_to and workload.state == State.QUEUED:
                nominate_moved_workload(workload, attempt.pool_id, attempt.moves_to, attempt.moves_to_gpu)
            if abandoned_nodes:  # Those nodes take no work for now.
                record_changes([Change(attempt.pool_id)])
            request_cycles([attempt.pool_id])
        review_nodes(attempt)

    def _clean_up(self) -> None:
        """Removes what an ended attempt has left in the backend, and polls until nothing is left."""
        attempt = self.attempt
        now = timezone.now()
        age = now - (attempt.ended_at or now)
        gives_up_on_logs = age > LOG_TIMEOUT or attempt.workload.deleted_at
        if self._save_logs(unreadable_nodes=set(attempt.nodes if gives_up_on_logs else attempt.abandoned_nodes)):
            if self._observe().is_empty:
                with suppress(Denied):  # the sweep for leftovers goes on trying
                    shared_gpus.leave(attempt, self.backend)
                logs.forget_secrets(attempt)
                self._update(check_at=None)
                if attempt.abandoned_nodes:  # Those nodes may take work again.
                    enqueue_scheduling([attempt.pool_id])
                return
            self.backend.remove(self.plan)
        self._update(check_at=now + _poll_interval(age))

    def _save_logs(self, unreadable_nodes: set[str]) -> bool:
        """Returns whether every log is complete, so that the pods may be deleted."""
        attempt = self.attempt
        try:
            for index, node in enumerate(attempt.nodes):
                readable = attempt.launched_at is not None and node not in unreadable_nodes
                logs.copy_remaining_output(attempt, index, readable=readable)
        except (BackendError, OSError):
            return False
        return True

    def _wait_for_cluster(self, error: str) -> None:
        if not self.attempt.ended_at:
            with self._workload_locked():
                set_reason(self.attempt.workload, f"{error} This carries on when it answers again.")
        self._update(check_at=timezone.now() + 2 * FAST_POLL)

    def _update(self, **values: object) -> None:
        Attempt.objects.filter(pk=self.attempt.pk).update(**values)

    @contextmanager
    def _workload_locked(self) -> Iterator[None]:
        """Rereads the rows too, since somebody may have cancelled the workload while the backend was being called."""
        with transaction.atomic():
            self.attempt.workload = lock_workload(self.attempt.workload)
            self.attempt.refresh_from_db(
                fields=["outcome", "reason", "exit_code", "decided_at", "is_backfill", "moves_to", "moves_to_gpu"]
            )
            yield


def _save_launch(attempt: Attempt, *, check_at: datetime) -> None:
    """Keeps the row's `check_at` if another process has set it since we read it. It is SQL for speed."""
    fetch_rows(
        f"UPDATE {Attempt._meta.db_table} SET run_as = %s, failing_since = NULL, launched_at = %s, "
        "check_at = CASE WHEN check_at = %s THEN %s ELSE check_at END WHERE id = %s RETURNING id",
        json.dumps(attempt.run_as),
        attempt.launched_at,
        attempt.check_at,
        check_at,
        attempt.pk,
    )


def _next_routine_poll(attempt: Attempt, drain: Window | None, now: datetime) -> datetime:
    """The watcher reports changes as they happen. Polls keep deadlines, copy logs, and make up for a missed change."""
    times = [now + _poll_interval(now - attempt.admitted_at)]
    if attempt.deadline:
        times.append(attempt.deadline)
    if drain:
        times.append(stop_time(attempt, drain))
    if attempt.workload.no_output_timeout:
        times.append(now + max(FAST_POLL, timedelta(seconds=attempt.workload.no_output_timeout / 4)))
    return min(times)


def _poll_interval(age: timedelta) -> timedelta:
    return min(SLOW_POLL, max(FAST_POLL, age / 2))


def _has_run(worker: WorkerStatus) -> bool:
    return bool(worker.started_at) or worker.phase is Phase.RUNNING


def _with_masked_messages(observation: Observation, attempt: Attempt) -> Observation:
    """Masks secrets, since a message can quote a container's last output and goes into timelines and notifications."""
    if not any(worker and worker.message for worker in (*observation.workers.values(), observation.absent)):
        return observation
    masker = logs.masker_for(attempt.pk, attempt.key)

    def masked(worker: WorkerStatus) -> WorkerStatus:
        return replace(worker, message=masker.mask_text(worker.message))

    workers = {index: masked(worker) for index, worker in observation.workers.items()}
    return replace(observation, workers=workers, absent=observation.absent and masked(observation.absent))
