"""Hands a leaving person's experiment to somebody else. `portal.offboarding` calls this."""

from experiments.controller.reconciler import lock_experiment
from experiments.models import Experiment
from tenants.services.hand_over import Succession
from workloads.models import Run, Workload
from workloads.services.hand_over import hand_over_workload, require_able_to_own
from workloads.storage.runs import schedule_cleanup


def hand_over_experiment(succession: Succession, experiment: Experiment) -> None:
    """All its trials go along, including those that have ended."""
    experiment = lock_experiment(experiment.pk)
    if experiment.requester.responsible_id != succession.person.pk:
        return  # it has come along with its service account
    trials = Workload.objects.filter(as_trial__experiment=experiment)
    require_able_to_own(succession.heir, experiment.first_workload())
    for trial in trials.filter(ended_at=None).order_by("pk"):
        hand_over_workload(succession, trial)
    trials.update(requester=succession.heir)
    schedule_cleanup(Run.objects.filter(workload__in=trials))  # which counts their files as the heir's
    Experiment.objects.filter(pk=experiment.pk).update(requester=succession.heir)
    succession.record("experiment", experiment.key, experiment.project)
