"""Who can decide an experiment, and what keeps it from being approved. Its first trial carries the request."""

from collections.abc import Iterable

from experiments.models import Experiment, Trial
from workloads.selectors.reviews import Review, reviews_of
from workloads.specs.states import State


def reviews_of_experiments(experiments: Iterable[Experiment]) -> dict[int, Review]:
    """The reviews of the experiments that await a decision, by primary key."""
    waiting = [experiment.pk for experiment in experiments if experiment.state == State.AWAITING_APPROVAL]
    first_trials = Trial.objects.filter(experiment__in=waiting, number=1)
    trials = list(first_trials.select_related("workload__project", "workload__requester"))
    reviews = reviews_of(trial.workload for trial in trials)
    return {trial.experiment_id: reviews[trial.workload.key] for trial in trials if trial.workload.key in reviews}
