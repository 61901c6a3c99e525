from experiments.models import Experiment
from experiments.waking import ADVANCE, TIDY
from workloads.models import Run
from workloads.running.sweep import wake_what_is_due


def sweep_experiments() -> None:
    wake_what_is_due(Experiment.objects.all(), ADVANCE)
    wake_what_is_due(Run.objects.all(), TIDY)


CHORES = ((sweep_experiments, 1),)
