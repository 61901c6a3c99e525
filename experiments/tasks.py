"""Celery's way in. Every task is safe to run twice, late or never."""

from celery import shared_task

from experiments.controller import garbage_collection, reconciler
from experiments.services.enqueueing import ADVANCE, TIDY


@shared_task(name=ADVANCE)
def advance(experiment_id: int) -> None:
    reconciler.reconcile_experiment(experiment_id)


@shared_task(name=TIDY)
def tidy(run_id: int) -> None:
    garbage_collection.tidy(run_id)
