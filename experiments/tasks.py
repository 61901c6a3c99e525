"""Celery's way in. Every task is safe to run twice, late or never."""

from celery import shared_task

from experiments.running import conducting, tidying
from experiments.waking import ADVANCE, TIDY


@shared_task(name=ADVANCE)
def advance(experiment_id: int) -> None:
    conducting.advance(experiment_id)


@shared_task(name=TIDY)
def tidy(run_id: int) -> None:
    tidying.tidy(run_id)
