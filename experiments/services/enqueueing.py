"""Messages that wake workers for an experiment or a run. A lost one costs only the wait for the sweep."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db import transaction
from django.utils import timezone

from core.tasks.enqueueing import enqueue
from experiments.models import Experiment
from workloads.models import Checkpoint, Run, Workload
from workloads.specs.states import State
from workloads.storage.runs import schedule_cleanup

ADVANCE = "turnwell.advance"
TIDY = "turnwell.tidy"


def enqueue_experiments(keys: Iterable[str]) -> None:
    """After commit. Until the experiment is looked at, further requests add no message."""
    wanted = set(keys)

    def wake() -> None:
        asleep = Experiment.objects.filter(key__in=wanted, is_woken=False, ended_at=None)
        for pk in list(asleep.values_list("pk", flat=True)):
            if asleep.filter(pk=pk).update(is_woken=True, check_at=timezone.now()):
                enqueue(ADVANCE, pk)

    if wanted:
        transaction.on_commit(wake, robust=True)


def on_checkpoints(sender: Any, workload: Workload, **_: Any) -> None:
    if workload.is_trial:
        enqueue_experiments([workload.experiment_key])


def on_change(sender: Any, workloads: Sequence[Workload], **_: Any) -> None:
    enqueue_experiments(each.experiment_key for each in workloads if each.is_trial)
    if succeeded := [each for each in workloads if each.state == State.SUCCEEDED]:
        Checkpoint.objects.filter(run__workload__in=succeeded, is_present=True).update(is_complete=True)
    if ended := [each for each in workloads if each.is_final]:
        schedule_cleanup(Run.objects.filter(workload__in=ended))
