from core.tasks.isolation import run_isolated
from core.tasks.periodic import PeriodicTask
from experiments.models import Experiment
from experiments.services.enqueueing import ADVANCE, TIDY
from workloads.models import Run
from workloads.periodic.sweep import enqueue_due_rows


def sweep_experiments() -> None:
    run_isolated(
        lambda: enqueue_due_rows(Experiment.objects.all(), ADVANCE),
        lambda: enqueue_due_rows(Run.objects.all(), TIDY),
    )


PERIODIC_TASKS = (PeriodicTask("sweep_experiments", sweep_experiments, interval_seconds=1),)
