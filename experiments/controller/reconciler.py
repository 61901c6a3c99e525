"""Reconciles an experiment: passes its trials' reports to the searcher, and makes the trials do what it says.

The searcher's state and all that follows from it are saved in one transaction, so a lost run can simply be repeated.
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
from experiments.controller import checkpoint_retention
from experiments.controller.failures import FAILURE_FIELDS, update_failures
from experiments.controller.status import final_status, progress_status
from experiments.controller.trial_reports import INVALID_METRIC, PAIRING_WINDOW, TrialReport, read_new_reports
from experiments.controller.trials import add_trial, build_trial_workload
from experiments.models import Experiment, Series, Trial
from experiments.search import create_searcher
from experiments.search.base import PastTrial, TrialCommand, TrialEnding
from experiments.services.enqueueing import enqueue_experiments
from tenants.auth.principal import Principal
from turnwell.errors import Refusal
from workloads.lifecycle.stopping import stop_workload
from workloads.lifecycle.transitions import can_transition
from workloads.models import Run
from workloads.models.storage_totals import reason_to_wait
from workloads.services.control import requeue
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import ACTIVE, Outcome, State, Trigger
from workloads.storage.runs import get_or_create_run, schedule_cleanup

SLOW_POLL = timedelta(seconds=20)
# A trial at the end of a round or of the search is probably about to save a checkpoint, and gets this long to do so.
SAVE_GRACE = timedelta(seconds=60)
MAX_NEW_TRIALS = 50  # in one transaction


def reconcile_experiment(experiment_id: int) -> None:
    # Clear `is_enqueued` before reading anything, so that a change which this run misses enqueues another.
    unfinished = Experiment.objects.filter(pk=experiment_id, ended_at=None)
    if unfinished.update(is_enqueued=False, check_at=timezone.now() + SLOW_POLL):
        with transaction.atomic():
            ExperimentReconciler(lock_experiment(experiment_id)).reconcile()


def lock_experiment(pk: int) -> Experiment:
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"experiment:{pk}")
    return Experiment.objects.select_related("project", "requester").get(pk=pk)


class ExperimentReconciler:
    """One reconciliation. The caller holds `lock_experiment`."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.method = experiment.config.method
        self.searcher = create_searcher(experiment.config, experiment.seed, experiment.search)
        # Read the workloads before their metrics, so that all reports of a workload that has ended are seen.
        # Lock them in the order that a scheduling cycle does, or the two could deadlock.
        live = experiment.trials.filter(outcome="").select_related("workload").order_by("workload")
        self.live = list(live.select_for_update(of=["workload"], no_key=True))
        watched = self.method.metric, self.method.time_metric, INVALID_METRIC
        rows = Series.objects.filter(run__key__in=[trial.workload.key for trial in self.live], key__in=watched)
        self._series = {(series.run.key, series.key): series for series in rows.select_related("run")}
        self._lack_of_room = ""  # why a storage limit holds back its next trial

    def reconcile(self) -> None:
        experiment = self.experiment
        if experiment.is_final:
            return
        self._follow_approval()
        self._ingest_reports()
        for trial in list(self.live):
            if trial.workload.is_final:
                self._conclude_trial(trial)
        for trial in self.live:
            self._apply_command(trial)
        if experiment.state in (State.QUEUED, State.RUNNING) and not experiment.ending:
            self._fill_free_slots()
        experiment.best = experiment.trials.exclude(metric=None).order_by(experiment.best_first(), "number").first()
        update_failures(experiment, self.live)
        self._update_status()
        self._save_experiment()

    def _follow_approval(self) -> None:
        """The first trial carries the request for approval, so its state decides the experiment's."""
        experiment = self.experiment
        if experiment.ending or not self.live or self.live[0].number != 1:
            return
        first = self.live[0].workload
        was_waiting = experiment.state == State.AWAITING_APPROVAL
        if first.state == State.REJECTED or first.ending == Outcome.REVOKED:
            experiment.ending = State.REJECTED
            experiment.reason = first.ending_reason or first.reason
        elif first.state == State.AWAITING_APPROVAL:
            experiment.state = State.AWAITING_APPROVAL
            experiment.reason = first.reason
        elif was_waiting and not first.decided_at:
            experiment.ending = State.CANCELLED
            experiment.reason = first.reason
        elif was_waiting:
            experiment.state = State.QUEUED

    def _ingest_reports(self) -> None:
        expects_clock = bool(self.experiment.config.file.searcher.time_metric)
        reports = []
        for trial in self.live:
            series = self._series_of(trial, self.method.metric)
            clock = self._series_of(trial, self.method.time_metric)
            new_reports = read_new_reports(trial, series, clock, expects_clock=expects_clock)
            reports += new_reports
            trial.points_read += len(new_reports)
            if series and trial.points_read < series.count:
                self._check_again_within(PAIRING_WINDOW)
        for report in _merge_by_time(reports):
            self._apply_report(report)
        for trial in {report.trial for report in reports}:
            trial.save()

    def _apply_report(self, report: TrialReport) -> None:
        trial = report.trial
        value = report.point.value
        command = self.searcher.command_for(trial.number)  # as it stood before this report
        if command is not TrialCommand.RUN:
            trial.has_overrun |= report.progress > (trial.progress or 0)
        if command is TrialCommand.FINISH or (command is TrialCommand.STOP and report.progress > self.method.length):
            return
        self.searcher.report(trial.number, report.progress, value)
        if command is TrialCommand.RUN:
            trial.step = report.point.step
            trial.has_overrun = False
            trial.due_since = timezone.now()
        trial.progress = report.progress
        trial.has_diverged = not math.isfinite(value)
        if not trial.has_diverged:
            candidates = [value] if trial.best_report is None else [value, trial.best_report]
            trial.best_report = min(candidates, key=self.searcher.loss)
        trial.metric = None if trial.has_diverged else trial.best_report

    def _conclude_trial(self, trial: Trial) -> None:
        trial.outcome = self._outcome_of(trial)
        if trial.outcome in (Trial.Outcome.INVALID, Trial.Outcome.FAILED):
            trial.metric = None
        if trial.outcome == Trial.Outcome.INVALID:
            ending = TrialEnding.INVALID
        elif trial.points_read and trial.outcome in Trial.FINISHED:
            ending = TrialEnding.DONE
        else:
            ending = TrialEnding.CRASHED
        self.searcher.trial_ended(trial.number, ending)
        trial.save()
        checkpoint_retention.match_with_reports(get_or_create_run(trial.workload), self.method.metric)
        schedule_cleanup(trial.workload.runs.all())
        self.live.remove(trial)
        self.experiment.ended_trials += 1
        self.experiment.size = self.searcher.size

    def _outcome_of(self, trial: Trial) -> Trial.Outcome:
        state = trial.workload.state
        command = self.searcher.command_for(trial.number)
        if self._series_of(trial, INVALID_METRIC):
            return Trial.Outcome.INVALID
        if state == State.FAILED:
            return Trial.Outcome.FAILED
        if command is TrialCommand.FINISH or (state == State.SUCCEEDED and command is not TrialCommand.STOP):
            return Trial.Outcome.COMPLETED
        if command is TrialCommand.STOP or trial.is_stopped:
            return Trial.Outcome.STOPPED
        return Trial.Outcome.CANCELLED

    def _apply_command(self, trial: Trial) -> None:
        """Stops or pauses the trial's workload, if the experiment or the searcher wants that."""
        experiment = self.experiment
        command = self.searcher.command_for(trial.number)
        if experiment.ending:
            self._cancel_trial(trial, f"Its experiment has ended. {experiment.reason}")
        elif self._series_of(trial, INVALID_METRIC):
            self._cancel_trial(trial, "It has declared its hyperparameters invalid.")
        elif self._has_missed_metric(trial):
            advice = "Check that name. If steps count something else than the length, log a time_metric."
            self._stop_trial(trial, f"it went past the whole length without {self.method.metric}. {advice}")
        elif command is TrialCommand.STOP:
            cause = "was not a finite number" if trial.has_diverged else "was not among the best"
            self._stop_trial(trial, f"at step {trial.step}, its {self.method.metric} {cause}.")
        elif command is TrialCommand.FINISH and self._has_had_time_to_save(trial):
            self._stop_trial(trial, "it has gone the whole length.")
        elif experiment.state == State.PAUSED:
            self._pause_trial(trial, "Paused with its experiment.")
        elif command is TrialCommand.HOLD and (self._has_saved(trial) or self._has_had_time_to_save(trial)):
            self._pause_trial(trial, "Paused until the rest of the population has finished this round.")
        if command is TrialCommand.HOLD and trial.workload.state == State.PAUSED:
            self.searcher.trial_paused(trial.number)
            if self.searcher.command_for(trial.number) is not command:
                # The round has closed, which also changes the commands of the trials that were handled before this one.
                enqueue_experiments([experiment.key])

    def _has_missed_metric(self, trial: Trial) -> bool:
        """Whether the trial has run past the whole length without the metric, and so would never reach a rung."""
        method = self.method
        if not (method.brackets or method.rounds) or self._series_of(trial, method.metric):
            return False
        clock = self._series_of(trial, method.time_metric)
        if clock:
            return clock.last_value > method.length
        # The steps of other metrics may count a smaller unit. So go by them only after some time, and only while no
        # trial has reported the metric.
        counts_steps = method.time_metric in ("", "batches")
        if not counts_steps or self.experiment.best_id or trial.workload.state != State.RUNNING:
            return False
        long_running = trial.workload.attempts.filter(ended_at=None, started_at__lt=timezone.now() - SAVE_GRACE)
        past_length = Series.objects.filter(run__workload=trial.workload, step__gt=method.length)
        return long_running.exists() and past_length.exists()

    def _has_had_time_to_save(self, trial: Trial) -> bool:
        """If not, the experiment is checked again when that time is up."""
        now = timezone.now()
        remaining = SAVE_GRACE - (now - (trial.due_since or now))
        if trial.has_overrun or trial.workload.state not in ACTIVE or remaining <= timedelta():
            return True
        self._check_again_within(remaining)
        return False

    def _has_saved(self, trial: Trial) -> bool:
        checkpoints = checkpoint_retention.match_with_reports(get_or_create_run(trial.workload), self.method.metric)
        return any(saved.step is not None and saved.step >= (trial.step or 0) for saved in checkpoints)

    def _cancel_trial(self, trial: Trial, reason: str) -> bool:
        """Returns False if something else has ended the trial first."""
        if not can_transition(trial.workload, Trigger.CANCEL) or trial.workload.is_ending_for_good:
            return False
        stop_workload(Principal.system(), trial.workload, Trigger.CANCEL, Outcome.CANCELLED, reason)
        return True

    def _stop_trial(self, trial: Trial, cause: str) -> None:
        """A trial that the searcher stops counts as finished, unlike one that a person cancels."""
        if self._cancel_trial(trial, f"Stopped by the search: {cause}"):
            trial.is_stopped = True
            trial.save(update_fields=["is_stopped"])

    def _pause_trial(self, trial: Trial, reason: str) -> None:
        if can_transition(trial.workload, Trigger.PAUSE) and not trial.workload.ending:
            stop_workload(Principal.system(), trial.workload, Trigger.PAUSE, Outcome.PAUSED, reason)
            trial.is_held = True
            trial.save(update_fields=["is_held"])

    def _fill_free_slots(self) -> None:
        """Resumes paused trials, and then creates new ones, up to the limit on concurrent trials."""
        paused = [trial for trial in self.live if trial.is_held and trial.workload.state == State.PAUSED]
        free_slots = self.method.at_once - len(self.live) + len(paused)
        for trial in paused:
            if free_slots > 0 and self.searcher.command_for(trial.number) is TrialCommand.RUN:
                requeue(trial.workload, "Resumed by its experiment.")
                trial.is_held = False
                trial.save(update_fields=["is_held"])
                free_slots -= 1
        if free_slots > 0:
            self._create_trials(free_slots)

    def _create_trials(self, count: int) -> None:
        experiment = self.experiment
        builder = WorkloadBuilder(Principal.of(experiment.requester))
        start = list(experiment.start.kept())
        for index in range(min(count, MAX_NEW_TRIALS)):
            state_before = deepcopy(experiment.search)
            proposal = self.searcher.propose(self._history)
            if not proposal:
                return
            try:
                workload = build_trial_workload(builder, experiment, proposal)
            except Refusal as refusal:
                experiment.search = state_before  # so that the same trial is proposed again after a resume
                experiment.state = State.PAUSED
                experiment.reason = f"Paused, because its next trial was refused. {refusal.detail}"
                enqueue_experiments([experiment.key])
                return
            if index == 0:
                scopes = builder.for_project(workload.project.name).policy.scopes
                self._lack_of_room = reason_to_wait(scopes, "trials")
            if self._lack_of_room:
                experiment.search = state_before
                return
            self.live.append(add_trial(builder, experiment, proposal, workload, start))
        if count > MAX_NEW_TRIALS:
            enqueue_experiments([experiment.key])

    def _history(self) -> Iterator[PastTrial]:
        for trial in self.experiment.trials.order_by("number"):
            has_ended = bool(trial.outcome)
            yield PastTrial(trial.hyperparameters, trial.metric if has_ended else None, has_ended)

    def _update_status(self) -> None:
        experiment = self.experiment
        if experiment.ending:
            experiment.state = State.STOPPING if self.live else experiment.ending
        elif experiment.state not in (State.PAUSED, State.AWAITING_APPROVAL):
            goes_on = self.live or self._lack_of_room
            status = progress_status(experiment, self.live) if goes_on else final_status(experiment)
            experiment.state = status.state
            experiment.reason = f"{status.reason} {self._lack_of_room}".rstrip()
        if experiment.is_final:
            experiment.ended_at = timezone.now()
            experiment.check_at = None
            own_or_starting = Q(workload__as_trial__experiment=experiment) | Q(checkpoints__starts=experiment)
            schedule_cleanup(Run.objects.filter(own_or_starting))

    def _save_experiment(self) -> None:
        experiment = self.experiment
        # Read the previous state from the row, since a service may have changed the instance before reconciling.
        previous_state = Experiment.objects.values_list("state", flat=True).get(pk=experiment.pk)
        fields = ["search", "state", "reason", "ending", "size", "ended_trials", "best", "ended_at", *FAILURE_FIELDS]
        if experiment.is_final:
            fields.append("check_at")
        experiment.save(update_fields=fields)
        if experiment.state != previous_state:
            signals.state_changed.send(Experiment, experiment=experiment, previous_state=previous_state)

    def _series_of(self, trial: Trial, metric: str) -> Series | None:
        return self._series.get((trial.workload.key, metric))

    def _check_again_within(self, delay: timedelta) -> None:
        check_at = timezone.now() + delay
        Experiment.objects.filter(pk=self.experiment.pk, check_at__gt=check_at).update(check_at=check_at)


def _merge_by_time(reports: list[TrialReport]) -> list[TrialReport]:
    """Orders reports by their timestamps, but keeps one trial's reports in the order of their arrival."""
    by_trial: dict[Trial, list[TrialReport]] = defaultdict(list)
    for report in reports:
        by_trial[report.trial].append(report)
    return list(heapq.merge(*by_trial.values(), key=lambda report: report.point.timestamp))
