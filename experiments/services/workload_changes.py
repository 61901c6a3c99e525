"""Receives the signals by which workloads announce a new state or new checkpoints."""

from collections.abc import Sequence

from experiments.services.enqueueing import enqueue_experiments
from workloads.models import Checkpoint, Run, Workload
from workloads.specs.states import State
from workloads.storage.runs import schedule_cleanup


def on_checkpoints_changed(workload: Workload, **_: object) -> None:
    if workload.experiment_key:
        enqueue_experiments([workload.experiment_key])


def on_workloads_changed(workloads: Sequence[Workload], **_: object) -> None:
    enqueue_experiments(workload.experiment_key for workload in workloads if workload.experiment_key)
    succeeded = [workload for workload in workloads if workload.state == State.SUCCEEDED]
    if succeeded:  # a clean exit shows that the last checkpoints were written whole
        Checkpoint.objects.filter(run__workload__in=succeeded, is_present=True).update(is_complete=True)
    ended = [workload for workload in workloads if workload.is_final]
    if ended:
        schedule_cleanup(Run.objects.filter(workload__in=ended))
