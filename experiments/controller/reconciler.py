"""Takes an experiment one step further, from what its trials have reported and become.

The searcher's state and all that follows from it are saved in one transaction, so a step can be lost and made again.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from core.db import locks
from experiments import signals
from experiments.controller.failures import FAILURE_FIELDS, update_failures
from experiments.controller.status import progress_of, result_of
from experiments.controller.trial_reports import INVALID, PAIRING, Report, new_reports
from experiments.controller.trials import add_trial, workload_for
from experiments.models import Experiment, Series, Trial
from experiments.registry import checkpoint_retention
from experiments.search import search_for
from experiments.search.base import Ending, Order, Past
from experiments.services.enqueueing import enqueue_experiments
from tenants.auth.principal import Principal
from turnwell.errors import Refusal
from workloads.lifecycle.stopping import stop_workload
from workloads.lifecycle.transitions import can_transition
from workloads.models import Run
from workloads.services.control import requeue
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import ACTIVE, Outcome, State, Trigger
from workloads.storage.runs import get_or_create_run, schedule_cleanup

SLOW_POLL = timedelta(seconds=20)
# A trial that has reached the end of a round or of the search is probably about to save a checkpoint.
LINGER = timedelta(seconds=60)
MAX_NEW = 50  # trials in one step


def reconcile_experiment(experiment_id: int) -> None:
    # The flag is cleared before anything is read, so whatever this step misses asks for another.
    unfinished = Experiment.objects.filter(pk=experiment_id, ended_at=None)
    if unfinished.update(is_woken=False, check_at=timezone.now() + SLOW_POLL):
        with transaction.atomic():
            ExperimentReconciler(lock_experiment(experiment_id)).step()


def lock_experiment(pk: int) -> Experiment:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"experiment:{pk}")
    return Experiment.objects.select_related("project", "requester").get(pk=pk)


class ExperimentReconciler:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.method = experiment, experiment.config.method
        self.search = search_for(experiment.config, experiment.seed, experiment.search)
        # Workloads are read before their metrics, so all the reports of one that has ended are there. They are locked
        # in the order that a scheduler's pass takes.
        live = experiment.trials.filter(outcome="").select_related("workload").order_by("workload")
        self.live = list(live.select_for_update(of=["workload"], no_key=True))
        watched = self.method.metric, self.method.time_metric, INVALID
        rows = Series.objects.filter(run__key__in=[trial.workload.key for trial in self.live], key__in=watched)
        self.series = {(each.run.key, each.key): each for each in rows.select_related("run")}

    def step(self) -> None:
        experiment = self.experiment
        if experiment.is_final:
            return
        self.follow_approval()
        self.hear()
        for trial in list(self.live):
            if trial.workload.is_final:
                self.conclude(trial)
        for trial in self.live:
            self.steer(trial)
        if experiment.state in (State.QUEUED, State.RUNNING) and not experiment.ending:
            self.fill()
        experiment.best = experiment.trials.exclude(metric=None).order_by(experiment.best_first(), "number").first()
        update_failures(experiment, self.live)
        self.describe()
        changing = "search", "state", "reason", "ending", "size", "ended_trials", "best", "ended_at"
        before = Experiment.objects.values_list("state", flat=True).get(pk=experiment.pk)  # a caller may have set it
        experiment.save(update_fields=[*changing, *FAILURE_FIELDS, *(["check_at"] if experiment.is_final else [])])
        if experiment.state != before:
            signals.state_changed.send(Experiment, experiment=experiment, previous_state=before)

    def follow_approval(self) -> None:
        experiment = self.experiment
        if experiment.ending or not self.live or self.live[0].number != 1:
            return
        first, is_waiting = self.live[0].workload, experiment.state == State.AWAITING_APPROVAL
        if first.state == State.REJECTED or first.ending == Outcome.REVOKED:
            experiment.ending, experiment.reason = State.REJECTED, first.ending_reason or first.reason
        elif first.state == State.AWAITING_APPROVAL:
            experiment.state, experiment.reason = State.AWAITING_APPROVAL, first.reason
        elif is_waiting and not first.decided_at:
            experiment.ending, experiment.reason = State.CANCELLED, first.reason
        elif is_waiting:
            experiment.state = State.QUEUED

    def hear(self) -> None:
        reports, expects_clock = list[Report](), bool(self.experiment.config.file.searcher.time_metric)
        for trial in self.live:
            series, clock = (self.series_of(trial, key) for key in (self.method.metric, self.method.time_metric))
            reports += (own := new_reports(trial, series, clock, expects_clock=expects_clock))
            trial.heard += len(own)
            if series and trial.heard < series.count:
                self.look_again(PAIRING)
        for report in _interleaved(reports):
            self.take(report)
        for trial in {report.trial for report in reports}:
            trial.save()

    def take(self, report: Report) -> None:
        trial, value = report.trial, report.point.value
        before = self.search.order(trial.number)
        if before is not Order.RUN:
            trial.has_overrun |= report.progress > (trial.progress or 0)
        if before is Order.FINISH or (before is Order.STOP and report.progress > self.method.length):
            return
        self.search.report(trial.number, report.progress, value)
        if before is Order.RUN:
            trial.step, trial.has_overrun, trial.due_since = report.point.step, False, timezone.now()
        trial.progress, trial.has_diverged = report.progress, not math.isfinite(value)
        if not trial.has_diverged:
            known = [value] if trial.best_report is None else [value, trial.best_report]
            trial.best_report = min(known, key=self.search.loss)
        trial.metric = None if trial.has_diverged else trial.best_report

    def conclude(self, trial: Trial) -> None:
        state, order, outcomes = trial.workload.state, self.search.order(trial.number), Trial.Outcome
        if self.series_of(trial, INVALID):
            trial.outcome, trial.metric = outcomes.INVALID, None
        elif state == State.FAILED:
            trial.outcome, trial.metric = outcomes.FAILED, None
        elif order is Order.FINISH or (state == State.SUCCEEDED and order is not Order.STOP):
            trial.outcome = outcomes.COMPLETED
        else:
            is_stopped = order is Order.STOP or trial.is_stopped
            trial.outcome = outcomes.STOPPED if is_stopped else outcomes.CANCELLED
        ending = Ending.DONE if trial.heard and trial.outcome in (outcomes.COMPLETED, outcomes.STOPPED) else None
        self.search.end(trial.number, Ending.INVALID if trial.outcome == outcomes.INVALID else ending or Ending.CRASHED)
        trial.save()
        checkpoint_retention.match_with_reports(get_or_create_run(trial.workload), self.method.metric)
        schedule_cleanup(trial.workload.runs.all())
        self.live.remove(trial)
        self.experiment.ended_trials += 1
        self.experiment.size = self.search.size

    def steer(self, trial: Trial) -> None:
        experiment, order = self.experiment, self.search.order(trial.number)
        if experiment.ending:
            self.halt(trial, f"Its experiment has ended. {experiment.reason}")
        elif self.series_of(trial, INVALID):
            self.halt(trial, "It has declared its hyperparameters invalid.")
        elif self.is_mute(trial):
            advice = "Check that name. If steps count something else than the length, log a time_metric."
            self.stop(trial, f"it went past the whole length without {self.method.metric}. {advice}")
        elif order is Order.STOP:
            cause = "was not a finite number" if trial.has_diverged else "was not among the best"
            self.stop(trial, f"at step {trial.step}, its {self.method.metric} {cause}.")
        elif order is Order.FINISH and self.has_lingered(trial):
            self.stop(trial, "it has gone the whole length.")
        elif experiment.state == State.PAUSED:
            self.hold(trial, "Paused with its experiment.")
        elif order is Order.HOLD and (self.has_saved(trial) or self.has_lingered(trial)):
            self.hold(trial, "Paused until the rest of the population has finished this round.")
        if order is Order.HOLD and trial.workload.state == State.PAUSED:
            self.search.rest(trial.number)
            if self.search.order(trial.number) is not order:  # the round is over, also for those steered before
                enqueue_experiments([experiment.key])

    def is_mute(self, trial: Trial) -> bool:
        """It has gone past the whole length without the metric, and so would never reach a rung."""
        method = self.method
        if not (method.brackets or method.rounds) or self.series_of(trial, method.metric):
            return False
        if clock := self.series_of(trial, method.time_metric):
            return clock.last_value > method.length
        # Other metrics' steps may count something smaller. So it has some time, and the name must be in doubt.
        if (
            method.time_metric not in ("", "batches")
            or self.experiment.best_id
            or trial.workload.state != State.RUNNING
        ):
            return False
        has_had_time = trial.workload.attempts.filter(ended_at=None, started_at__lt=timezone.now() - LINGER).exists()
        return has_had_time and Series.objects.filter(run__workload=trial.workload, step__gt=method.length).exists()

    def has_lingered(self, trial: Trial) -> bool:
        left = LINGER - (timezone.now() - (trial.due_since or timezone.now()))
        if trial.has_overrun or trial.workload.state not in ACTIVE or left <= timedelta():
            return True
        self.look_again(left)
        return False

    def has_saved(self, trial: Trial) -> bool:
        checkpoints = checkpoint_retention.match_with_reports(get_or_create_run(trial.workload), self.method.metric)
        return any(each.step is not None and each.step >= (trial.step or 0) for each in checkpoints)

    def halt(self, trial: Trial, why: str) -> bool:
        """Returns False if something else has ended the trial first."""
        if not can_transition(trial.workload, Trigger.CANCEL) or trial.workload.is_ending_for_good:
            return False
        stop_workload(Principal.system(), trial.workload, Trigger.CANCEL, Outcome.CANCELLED, why)
        return True

    def stop(self, trial: Trial, cause: str) -> None:
        """A trial that the search has stopped has finished, where one that a person has cancelled has not."""
        if self.halt(trial, f"Stopped by the search: {cause}"):
            trial.is_stopped = True
            trial.save(update_fields=["is_stopped"])

    def hold(self, trial: Trial, why: str) -> None:
        if can_transition(trial.workload, Trigger.PAUSE) and not trial.workload.ending:
            stop_workload(Principal.system(), trial.workload, Trigger.PAUSE, Outcome.PAUSED, why)
            trial.is_held = True
            trial.save(update_fields=["is_held"])

    def fill(self) -> None:
        resting = [trial for trial in self.live if trial.is_held and trial.workload.state == State.PAUSED]
        room = self.method.at_once - len(self.live) + len(resting)
        for trial in [each for each in resting if self.search.order(each.number) is Order.RUN][: max(0, room)]:
            requeue(trial.workload, "Resumed by its experiment.")
            room, trial.is_held = room - 1, False
            trial.save(update_fields=["is_held"])
        if room > 0:
            self.add(room)

    def add(self, room: int) -> None:
        experiment = self.experiment
        intake = WorkloadBuilder(Principal.of(experiment.requester))
        start = list(experiment.start.kept())
        for _ in range(min(room, MAX_NEW)):
            before = deepcopy(experiment.search)
            if not (proposal := self.search.propose(self.history)):
                return
            try:
                workload = workload_for(intake, experiment, proposal)
            except Refusal as refusal:
                experiment.search, experiment.state = before, State.PAUSED
                experiment.reason = f"Paused, because its next trial was refused. {refusal.detail}"
                enqueue_experiments([experiment.key])
                return
            self.live.append(add_trial(intake, experiment, proposal, workload, start))
        if room > MAX_NEW:
            enqueue_experiments([experiment.key])

    def history(self) -> Iterator[Past]:
        for trial in self.experiment.trials.order_by("number"):
            yield Past(trial.hyperparameters, trial.metric if trial.outcome else None, bool(trial.outcome))

    def describe(self) -> None:
        experiment = self.experiment
        if experiment.ending:
            experiment.state = State.STOPPING if self.live else experiment.ending
        elif experiment.state not in (State.PAUSED, State.AWAITING_APPROVAL):
            experiment.state, experiment.reason = (
                progress_of(experiment, self.live) if self.live else result_of(experiment)
            )
        if experiment.is_final:
            experiment.ended_at, experiment.check_at = timezone.now(), None
            schedule_cleanup(
                Run.objects.filter(Q(workload__as_trial__experiment=experiment) | Q(checkpoints__starts=experiment))
            )

    def series_of(self, trial: Trial, key: str) -> Series | None:
        return self.series.get((trial.workload.key, key))

    def look_again(self, within: timedelta) -> None:
        at = timezone.now() + within
        Experiment.objects.filter(pk=self.experiment.pk, check_at__gt=at).update(check_at=at)


def _interleaved(reports: list[Report]) -> list[Report]:
    """By their times, while each trial's stay in the order of their arrival."""
    by_trial: dict[Trial, list[Report]] = defaultdict(list)
    for report in reports:
        by_trial[report.trial].append(report)
    return list(heapq.merge(*by_trial.values(), key=lambda report: report.point.timestamp))
