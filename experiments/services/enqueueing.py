"""Enqueues the Celery task that reconciles an experiment. A lost task costs only the wait until the next sweep."""

from collections.abc import Iterable

from django.db import transaction
from django.utils import timezone

from core.tasks.enqueueing import enqueue
from experiments.models import Experiment

RECONCILE_TASK = "turnwell.advance"
CLEANUP_TASK = "turnwell.tidy"


def enqueue_experiments(keys: Iterable[str]) -> None:
    """Enqueues after the commit. While an experiment's task waits to start, further calls enqueue no other."""
    unique_keys = set(keys)

    def enqueue_idle() -> None:
        idle = Experiment.objects.filter(key__in=unique_keys, is_enqueued=False, ended_at=None)
        for pk in list(idle.values_list("pk", flat=True)):
            if idle.filter(pk=pk).update(is_enqueued=True, check_at=timezone.now()):
                enqueue(RECONCILE_TASK, pk)

    if unique_keys:
        transaction.on_commit(enqueue_idle, robust=True)
