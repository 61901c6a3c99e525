"""Celery's tasks. Every task is safe to run twice, late or never."""

from celery import shared_task

from experiments.controller import garbage_collection, reconciler
from experiments.services.enqueueing import CLEANUP_TASK, RECONCILE_TASK


@shared_task(name=RECONCILE_TASK)
def reconcile_experiment(experiment_id: int) -> None:
    reconciler.reconcile_experiment(experiment_id)


@shared_task(name=CLEANUP_TASK)
def clean_up_run(run_id: int) -> None:
    garbage_collection.clean_up_run(run_id)
