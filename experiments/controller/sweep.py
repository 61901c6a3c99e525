"""The periodic task that enqueues due experiments and run clean-ups, so that a lost Celery task is made up for."""

from core.tasks.isolation import run_isolated
from core.tasks.periodic import PeriodicTask
from experiments.models import Experiment
from experiments.services.enqueueing import CLEANUP_TASK, RECONCILE_TASK
from workloads.models import Run
from workloads.periodic.sweep import enqueue_due_rows


def sweep_experiments() -> None:
    run_isolated(
        lambda: enqueue_due_rows(Experiment.objects.all(), RECONCILE_TASK),
        lambda: enqueue_due_rows(Run.objects.all(), CLEANUP_TASK),
    )


PERIODIC_TASKS = (PeriodicTask("sweep_experiments", sweep_experiments, interval_seconds=1),)
