"""Takes an attempt one step further, from whatever the database and the backend hold now.

A step is safe to run twice, late, or after a crash at any point. No transaction is open while a backend is called.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from core.db.locks import exclusive
from core.db.statements import prefetch_shared, prepared
from core.log_context import log_fields
from quotas.models.windows import windows_affecting
from quotas.scheduler.work import NEW_NODE
from quotas.services.enqueueing import enqueue_scheduling
from turnwell.quantities import format_duration
from workloads import logs
from workloads.accounting.spending import forget_spending_without
from workloads.backends.protocol import BackendError, Denied, FailureReason, Observation, Phase, Rejected, WorkerStatus
from workloads.execution.activity import mean_activity
from workloads.execution.agent_reports import finalize_files, is_only_storing, watch_agents
from workloads.execution.bad_nodes import review_nodes
from workloads.execution.failed_ranks import first_failing_rank
from workloads.execution.git_commits import has_new_commits, pin_commits
from workloads.execution.idle_gpus import idle_gpus_warning
from workloads.execution.idle_workspaces import idle_warning, stop_if_idle
from workloads.execution.launch_inputs import LaunchBatchCache, launch_inputs_for
from workloads.execution.no_output_timeout import stop_if_silent
from workloads.execution.outcomes import classify_outcome, is_troubled, statuses, success
from workloads.execution.transitions_after_attempt import next_transition
from workloads.lifecycle.dispatch import backend_of, installation_key, plan_of
from workloads.lifecycle.transitions import can_transition, lock_workload, set_reason, transition
from workloads.models import Attempt, TimelineEntry
from workloads.scheduling.cycle import status_message
from workloads.scheduling.drains import drain_notice, first_drain, stop_time
from workloads.scheduling.retries import node_to_blame, note_failure
from workloads.specs.states import SET_ASIDE, Outcome, State, Trigger

SOON = timedelta(seconds=3)
SLOW_POLL = timedelta(seconds=60)
QUIET_FOR = timedelta(minutes=5)  # after its launch, unless the watcher has word of it before
STOP_MARGIN = timedelta(seconds=30)  # past the grace period and the time for uploads. Then what is left is deleted
LOG_TIMEOUT = timedelta(minutes=10)  # how long a Job is kept for a log that cannot be read


def attempt_lock_name(attempt_id: int) -> str:
    return f"attempt:{attempt_id}"


def reconcile_attempt(attempt_id: int) -> bool:
    """Returns False, at once, if another step of the attempt is under way."""
    with exclusive(attempt_lock_name(attempt_id), wait=False) as held:
        if held:
            for attempt in with_related(_attempts([attempt_id])):
                AttemptReconciler(attempt, installation_key()).step()
        return held


@prepared
def _attempts(keys: Collection[int]) -> Any:
    return Attempt.objects.select_related("workload").filter(pk__in=keys)


def with_related(attempts: list[Attempt]) -> list[Attempt]:
    prefetch_shared(attempts, "pool", "cluster")
    prefetch_shared([attempt.workload for attempt in attempts], "project", "requester", "code")
    return attempts


def _note_launch(attempt: Attempt, check_at: datetime) -> None:
    """A look that somebody has asked for since the row was read is not put off. In SQL, as every launch does this."""
    times = map(connection.ops.adapt_datetimefield_value, (attempt.launched_at, attempt.check_at, check_at))
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {Attempt._meta.db_table} SET run_as = %s, troubled_since = NULL, launched_at = %s, "
            "check_at = CASE WHEN check_at = %s THEN %s ELSE check_at END WHERE id = %s",
            [json.dumps(attempt.run_as), *times, attempt.pk],
        )


def _has_run(worker: WorkerStatus) -> bool:
    return bool(worker.started_at) or worker.phase is Phase.RUNNING


def _with_masked_messages(seen: Observation, attempt: Attempt) -> Observation:
    """A message can quote a container's last output, and goes on to the timeline and into notifications."""
    if not any(worker and worker.message for worker in (*seen.workers.values(), seen.absent)):
        return seen
    masker = logs.masker_for(attempt.pk, attempt.key)

    def masked(worker: WorkerStatus) -> WorkerStatus:
        return replace(worker, message=masker.mask_text(worker.message))

    workers = {index: masked(worker) for index, worker in seen.workers.items()}
    return replace(seen, workers=workers, absent=seen.absent and masked(seen.absent))


class AttemptReconciler:
    def __init__(self, attempt: Attempt, installation: str, stock: LaunchBatchCache | None = None) -> None:
        self.attempt, self.stock = attempt, stock
        self.plan = plan_of(attempt, installation)
        self.backend = backend_of(attempt.cluster, installation)
        self.down: set[str] = set()
        self.cordoned: set[str] = set()

    def step(self) -> None:
        attempt = self.attempt
        if attempt.cluster.error:  # calling it would only tie up a worker
            self.wait_for_cluster(attempt.cluster.trouble)
            return
        try:
            with log_fields(workload=attempt.workload.key, attempt=attempt.number):
                if attempt.ended_at:
                    self.tidy()
                elif attempt.launched_at or attempt.outcome:
                    self.follow()
                else:
                    self.launch()
        except BackendError as error:
            self.wait_for_cluster(f"Cluster {attempt.cluster.name} cannot be reached: {error}.")

    def launch(self) -> None:
        try:
            plan = launch_inputs_for(self.plan, self.attempt, self.stock)
            logs.remember_secrets(self.attempt, plan.supplies.masked)
            is_new = self.backend.launch(plan)
        except (Denied, Rejected) as error:
            trouble = FailureReason.STUCK if isinstance(error, Denied) else FailureReason.UNSTARTABLE
            self.assess(Observation(exists=True, absent=WorkerStatus(Phase.PENDING, trouble, str(error))))
            if self.attempt.outcome:
                self.follow()
            return
        attempt, now = self.attempt, timezone.now()
        attempt.launched_at, attempt.troubled_since = now, None
        attempt.run_as = plan.supplies.run_as.model_dump(exclude_defaults=True)
        patience = min(attempt.pool.pull_timeout, attempt.pool.scale_up_timeout)
        _note_launch(attempt, now + min(QUIET_FOR, timedelta(seconds=patience)) if is_new else now)

    def follow(self) -> None:
        attempt = self.attempt
        seen = self.observe()
        if not attempt.launched_at and any(map(_has_run, seen.workers.values())):
            attempt.launched_at = timezone.now()  # whoever launched it died, or got no reply, before recording that
            self.update(launched_at=attempt.launched_at)
        if has_new_commits(attempt, seen.workers.values()):
            with self.locked():
                pin_commits(attempt, seen.workers.values())
        if seen.assembled and not attempt.outcome:
            seen = self.begin(seen)
        self.note_new_nodes(seen)
        ready = dict(attempt.cluster.nodes.filter(name__in=attempt.nodes, ready=True).values_list("name", "cordoned"))
        self.down = set(attempt.nodes) - {*ready, NEW_NODE}
        if self.down and settings.LOCAL_BACKEND:  # the processes of a pretend node that was removed still run
            self.down = set(attempt.cluster.nodes.filter(name__in=self.down).values_list("name", flat=True))
        self.cordoned = {name for name, is_cordoned in ready.items() if is_cordoned}
        if attempt.started_at and not attempt.outcome and not self.down and attempt.workload.tool_port:
            stop_if_idle(attempt)
        self.assess(seen)

        workers = statuses(attempt, seen)
        left = {node for node, worker in zip(attempt.nodes, workers, strict=True) if worker.phase is not Phase.ENDED}
        if attempt.outcome and (not left or (left <= self.down and self.node_timeout_has_passed())):
            self.finish(workers, abandoned=left)
            return
        is_storing = is_only_storing(workers)
        if self.copy_logs(seen) and not attempt.outcome and not is_storing:
            stop_if_silent(attempt)
        if attempt.decided_at:
            self.stop(attempt.decided_at, is_storing=is_storing)

    def stop(self, decided_at: datetime, *, is_storing: bool) -> None:
        """A program that has ended gets no signal, so its exit code still says whether it succeeded."""
        allowed = timedelta(seconds=self.plan.grace_period + self.plan.upload_timeout)
        is_overdue = timezone.now() > decided_at + allowed + STOP_MARGIN
        if is_storing and not is_overdue:
            return
        if not self.attempt.was_signalled:
            self.update(was_signalled=True)
        (self.backend.remove if is_overdue else self.backend.stop)(self.plan)

    def copy_logs(self, seen: Observation) -> bool:
        """Whether every worker's could be read."""
        copied = 0
        for index, worker in seen.workers.items():
            if worker.phase is not Phase.PENDING and self.attempt.nodes[index] not in self.down:
                with suppress(BackendError):
                    copied += logs.copy_new_output(self.attempt, index, seconds=10)
        return copied == len(self.attempt.nodes)

    def begin(self, seen: Observation) -> Observation:
        """A failure counts against the start timeout, like any other that keeps a pod from starting."""
        try:
            self.backend.begin(self.plan)
        except (BackendError, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            stuck = WorkerStatus(Phase.PENDING, FailureReason.STUCK, f"the portal could not let it begin: {cause}")
            waiting = {index: stuck for index, worker in seen.workers.items() if worker.phase is Phase.PENDING}
            return replace(seen, workers={**seen.workers, **waiting})
        return seen

    def note_new_nodes(self, seen: Observation) -> None:
        attempt = self.attempt
        bound = {index: worker.node for index, worker in seen.workers.items() if worker.node}
        nodes = [bound.get(index, name) if name == NEW_NODE else name for index, name in enumerate(attempt.nodes)]
        if nodes != attempt.nodes:
            attempt.nodes = nodes
            self.update(nodes=nodes)
            enqueue_scheduling([attempt.pool_id])

    def observe(self) -> Observation:
        try:
            return self.backend.observe(self.plan)
        except Denied:
            if self.attempt.launched_at:
                raise
            return Observation()  # where the portal may not even look, it has made nothing

    def assess(self, seen: Observation) -> None:
        attempt, now = self.attempt, timezone.now()
        seen = _with_masked_messages(seen, attempt)
        workers = statuses(attempt, seen)
        with self.locked():
            workload = attempt.workload
            if not attempt.started_at and all(map(_has_run, workers)):
                # The node's clock is not ours, and Kubernetes rounds its times down to seconds.
                began = max(worker.started_at or now for worker in workers)
                attempt.started_at = min(now, max(began, attempt.admitted_at))
                if can_transition(workload, Trigger.START):
                    transition(workload, Trigger.START, status_message(attempt, running=True))
                if workload.storage_problem and not attempt.agents.exclude(problem="").exists():
                    workload.storage_problem = ""  # that was the last attempt's, and stays on the timeline
                    workload.save(update_fields=["storage_problem"])
            silent = any(
                node in self.down and worker.phase is not Phase.ENDED
                for node, worker in zip(attempt.nodes, workers, strict=True)
            )
            attempt.lost_since = (attempt.lost_since or now) if silent else attempt.lost_since if self.down else None
            if any(map(is_troubled, workers, attempt.nodes)):
                attempt.troubled_since = attempt.troubled_since or now

            watch_agents(attempt, workers)

            # A program may exit 0 on SIGTERM. Before any signal, that can only mean that it has finished.
            if attempt.outcome in SET_ASIDE and not attempt.was_signalled and (done := success(attempt, workers)):
                attempt.outcome = ""
                attempt.decide(Outcome.SUCCEEDED, done.reason, 0)

            drain = None if attempt.outcome else first_drain(attempt, windows_affecting(attempt.pool))
            verdict = None if attempt.outcome else classify_outcome(attempt, seen, self.down, self.cordoned, drain, now)
            if verdict and verdict.outcome:
                attempt.decide(verdict.outcome, verdict.reason, verdict.exit_code)
                attempt.culprit = verdict.culprit
                if attempt.launched_at and any(worker.phase is not Phase.ENDED for worker in workers):
                    transition(workload, Trigger.STOP, verdict.reason)
            elif verdict:
                set_reason(workload, verdict.reason)
            else:
                notice = drain_notice(drain) if drain and attempt.started_at else ""
                set_reason(workload, f"{self.usual_reason(workers)} {notice}".strip(), on_timeline=False)
                if notice:
                    TimelineEntry.objects.get_or_create(workload=workload, kind="maintenance", message=notice)

            # The watcher reports changes as they happen. This is for deadlines, for logs, and in case it does not.
            unsettled = verdict or attempt.outcome or NEW_NODE in attempt.nodes
            pause = SOON if unsettled else min(SLOW_POLL, max(SOON, (now - attempt.admitted_at) / 2))
            silence = workload.no_output_timeout and now + max(SOON, timedelta(seconds=workload.no_output_timeout / 4))
            due = [] if unsettled else [attempt.deadline, stop_time(attempt, drain) if drain else None, silence]
            attempt.check_at = min([now + pause, *(each for each in due if each)])
            attempt.save(update_fields=["started_at", "lost_since", "troubled_since", "check_at", "culprit"])

    def usual_reason(self, workers: list[WorkerStatus]) -> str:
        attempt, workload = self.attempt, self.attempt.workload
        if is_only_storing(workers) and not attempt.lost_since:
            cause = workload.ending_reason or attempt.reason
            return f"{cause} Its program has ended, and its files are being stored.".strip()
        if not attempt.outcome:
            going = status_message(attempt, running=workload.state == State.RUNNING)
            return " ".join(filter(None, [going, idle_warning(attempt), idle_gpus_warning(attempt)]))
        if attempt.lost_since:
            waiting = f"Its node does not answer, and is given {format_duration(attempt.pool.node_lost_timeout)}."
        else:
            waiting = f"It has up to {format_duration(self.plan.grace_period)} to exit."
        return f"{workload.ending_reason or attempt.reason} {waiting}"

    def node_timeout_has_passed(self) -> bool:
        since = self.attempt.lost_since
        return since is not None and timezone.now() - since >= timedelta(seconds=self.attempt.pool.node_lost_timeout)

    def finish(self, workers: list[WorkerStatus], abandoned: set[str]) -> None:
        attempt = self.attempt
        if self.save_logs(give_up_on=self.down):
            with suppress(Denied):  # left to `tidy`, so that it holds no GPUs meanwhile
                self.backend.remove(self.plan)
        now, rank = timezone.now(), first_failing_rank(attempt)
        ends = [worker.ended_at or now for worker in workers]
        with self.locked():
            attempt.ended_at = min(now, max(*ends, attempt.started_at or attempt.admitted_at))
            attempt.abandoned_nodes, attempt.check_at = sorted(abandoned), now + SOON
            if attempt.exit_code is None:
                attempt.exit_code = workers[-1 if attempt.launcher_node else 0].exit_code
            if rank is not None:
                attempt.reason += f" The first rank to fail was rank {rank}."
            if attempt.charges_gpus:
                attempt.gpu_seconds = attempt.charge * (attempt.ended_at - attempt.admitted_at).total_seconds()
            finalize_files(attempt, workers)
            attempt.blamed_node, attempt.busy = node_to_blame(attempt), mean_activity(attempt)
            facts = "ended_at", "gpu_seconds", "abandoned_nodes", "blamed_node", "check_at", "exit_code", "reason"
            attempt.save(update_fields=[*facts, "busy", "outcome", "fell_back"])
            forget_spending_without(attempt)
            note_failure(attempt, now)
            attempt.workload.ran_for += attempt.running_time.total_seconds()
            attempt.workload.preemptions += attempt.outcome == Outcome.PREEMPTED
            attempt.workload.save(update_fields=["ran_for", "preemptions"])
            transition(attempt.workload, *next_transition(attempt.workload, attempt))
            enqueue_scheduling([attempt.pool_id])
        review_nodes(attempt)

    def tidy(self) -> None:
        """Removes what an ended attempt has left in the backend."""
        attempt, now = self.attempt, timezone.now()
        age = now - (attempt.ended_at or now)
        hopeless = age > LOG_TIMEOUT or attempt.workload.deleted_at
        if self.save_logs(give_up_on=set(attempt.nodes if hopeless else attempt.abandoned_nodes)):
            seen = self.observe()
            if seen.is_empty:
                logs.forget_secrets(attempt)
                self.update(check_at=None)
                if attempt.abandoned_nodes:
                    enqueue_scheduling([attempt.pool_id])
                return
            self.backend.remove(self.plan)
        self.update(check_at=now + min(SLOW_POLL, max(SOON, age / 2)))

    def save_logs(self, give_up_on: set[str]) -> bool:
        """Whether the backend's copy may go."""
        attempt = self.attempt
        try:
            for index, node in enumerate(attempt.nodes):
                logs.copy_remaining_output(
                    attempt, index, readable=attempt.launched_at is not None and node not in give_up_on
                )
        except (BackendError, OSError):
            return False
        return True

    def wait_for_cluster(self, trouble: str) -> None:
        if not self.attempt.ended_at:
            with self.locked():
                set_reason(self.attempt.workload, f"{trouble} This carries on when it answers again.")
        self.update(check_at=timezone.now() + 2 * SOON)

    def update(self, **values: object) -> None:
        Attempt.objects.filter(pk=self.attempt.pk).update(**values)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Somebody may have cancelled or changed the workload while the backend was being called."""
        with transaction.atomic():
            self.attempt.workload = lock_workload(self.attempt.workload)
            self.attempt.refresh_from_db(fields=["outcome", "reason", "exit_code", "decided_at", "is_lent"])
            yield
