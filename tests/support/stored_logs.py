"""Gives a workload a stored log, without running a program."""

from django.utils import timezone

from workloads.backends.protocol import LogSlice
from workloads.logs import copy_remaining_output, store
from workloads.models import Attempt, Workload


def admitted(cast, workers, /, **fields):
    """An attempt that no backend runs, so its log has only what `write` gives it."""
    key = cast.owner.submit(**fields)
    workers.schedule()
    return Attempt.objects.get(workload__key=key)


def write(attempt, output, worker=0):
    data = output.encode() if isinstance(output, str) else output
    store.append(store.log_of(attempt, worker), attempt.key, [LogSlice(data, "", is_last=True)])


def end(attempt, outcome="succeeded", culprit=None):
    for log in attempt.logs.all():
        copy_remaining_output(attempt, log.worker, readable=False)
    now = timezone.now()
    Attempt.objects.filter(pk=attempt.pk).update(outcome=outcome, culprit=culprit, ended_at=now)
    Workload.objects.filter(pk=attempt.workload_id).update(state=outcome, ended_at=now)
