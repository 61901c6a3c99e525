from experiments.models import Experiment
from experiments.waking import ADVANCE, TIDY
from workloads.models import Run
from workloads.running.duties import run_duties
from workloads.running.sweep import wake_what_is_due


def sweep_experiments() -> None:
    run_duties(
        lambda: wake_what_is_due(Experiment.objects.all(), ADVANCE),
        lambda: wake_what_is_due(Run.objects.all(), TIDY),
    )


CHORES = ((sweep_experiments, 1),)
