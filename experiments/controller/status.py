"""An experiment's state, and the sentence that goes with it."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from experiments.models import Experiment, Series, Trial
from turnwell.quantities import format_count
from workloads.specs.states import ACTIVE, State


class ExperimentStatus(NamedTuple):
    state: State
    reason: str


def progress_status(experiment: Experiment, live: Sequence[Trial]) -> ExperimentStatus:
    states = Counter(trial.workload.state for trial in live)
    running = sum(states[state] for state in ACTIVE)
    has_begun = running or experiment.ended_trials or experiment.restarted_trials
    if not has_begun and states[State.QUEUED]:
        return ExperimentStatus(State.QUEUED, "Its trials are waiting for their turn.")
    counts = {"running": running, "queued": states[State.QUEUED], "paused": states[State.PAUSED]}
    breakdown = "".join(f", {count} {label}" for label, count in counts.items() if count)
    return ExperimentStatus(
        State.RUNNING, f"{experiment.ended_trials:,} of {format_count(experiment.size, 'trial')} ended{breakdown}."
    )


def final_status(experiment: Experiment) -> ExperimentStatus:
    """An experiment succeeds if a trial has finished and there is a result. `Experiment.summary` adds the failures."""
    trials = experiment.trials
    metric = experiment.metric
    if not trials.filter(outcome__in=Trial.FINISHED).exists():
        if experiment.failed_trials:
            return ExperimentStatus(State.FAILED, "No trial succeeded.")
        last = trials.select_related("workload").latest("number")
        state = State.CANCELLED if last.outcome == Trial.Outcome.CANCELLED else State.FAILED
        return ExperimentStatus(state, f"No trial succeeded. Trial {last.number}: {last.workload.reason}")
    best = experiment.best
    if best:
        return ExperimentStatus(State.SUCCEEDED, f"The best {metric} is {best.metric:.6g}, of trial {best.number}.")
    if trials.filter(has_diverged=True).exists():
        return ExperimentStatus(State.FAILED, f"There is no best trial: none ended with a finite {metric}.")
    reported = Series.objects.filter(run__workload__as_trial__experiment=experiment)
    names = sorted(reported.values_list("key", flat=True).distinct()[:20])
    instead = f"They reported {', '.join(names)}." if names else "They reported no metrics at all."
    return ExperimentStatus(State.FAILED, f"There is no best trial: none that finished reported {metric}. {instead}")
