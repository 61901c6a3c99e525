"""Counts an experiment's failures and finds its first error, so that a list can show both without reading trials."""

from collections.abc import Sequence

from django.db.models import Count, Q

from experiments.models import Experiment, Trial
from workloads import logs
from workloads.models import Attempt
from workloads.specs.states import OWN_FAILURES, Outcome

FAILURE_FIELDS = "failed_trials", "restarted_trials", "trials_without_result", "first_error"

_CRASHES = OWN_FAILURES | {Outcome.HUNG}


def update_failures(experiment: Experiment, live: Sequence[Trial]) -> None:
    """Sets `FAILURE_FIELDS`. A trial that crashed and then finished after all is no failure."""
    counts = experiment.trials.aggregate(
        failed=Count("pk", filter=Q(outcome=Trial.Outcome.FAILED)),
        without_result=Count("pk", filter=Q(outcome__in=Trial.FINISHED, metric=None)),
    )
    crashes = Attempt.objects.filter(outcome__in=_CRASHES, ended_at__isnull=False)
    of_live_trials = crashes.filter(workload__in=[trial.workload_id for trial in live])
    experiment.failed_trials = counts["failed"]
    experiment.trials_without_result = counts["without_result"]
    experiment.restarted_trials = of_live_trials.order_by().values("workload").distinct().count()
    has_failures = experiment.failed_trials or experiment.restarted_trials
    experiment.first_error = _first_error(experiment) if has_failures else ""


def _first_error(experiment: Experiment) -> str:
    failed = experiment.trials.filter(outcome=Trial.Outcome.FAILED)
    candidates = experiment.trials.filter(outcome__in=[Trial.Outcome.FAILED, ""])
    errors = _CRASHES | {Outcome.START_FAILED, Outcome.TIMED_OUT, Outcome.DELETED}
    attempts = Attempt.objects.filter(workload__as_trial__in=candidates, outcome__in=errors, ended_at__isnull=False)
    attempt = attempts.select_related("workload__as_trial").order_by("ended_at", "pk").first()
    if not attempt:  # the trial failed by being interrupted too often
        trial = failed.select_related("workload").earliest("workload__ended_at")
        return f"Trial {trial.number}: {trial.workload.reason}"
    prefix = f"Trial {attempt.workload.as_trial.number}: "
    line = _error_line(attempt) if attempt.outcome == Outcome.FAILED else ""
    if not line:
        return f"{prefix}{attempt.reason}"
    return f"{prefix}{attempt.reason} Its log says: {line}"


def _error_line(attempt: Attempt) -> str:
    member = logs.member_of(attempt.workload, None) if attempt.culprit is None else attempt.culprit
    return logs.error_line(attempt, member)
