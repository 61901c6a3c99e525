"""Stops an attempt that has a no-output timeout, and has written nothing for that long."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from turnwell.quantities import format_duration
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.transitions import lock_workload, transition
from workloads.models import Attempt
from workloads.specs.states import Outcome, Trigger


def stop_if_silent(attempt: Attempt) -> None:
    """To be called just after the logs of all that runs have been copied."""
    timeout, now = attempt.workload.no_output_timeout, timezone.now()
    if not timeout or not attempt.started_at or attempt.outcome:
        return
    size = sum(attempt.logs.values_list("size", flat=True))
    # An earlier release completed a log at its size limit, and nobody sees whether such a log grows.
    if size != attempt.output_size or not attempt.output_at or attempt.logs.filter(is_complete=True).exists():
        Attempt.objects.filter(pk=attempt.pk).update(output_size=size, output_at=now)
    elif now - attempt.output_at >= timedelta(seconds=timeout):
        who = "No worker has written anything" if len(attempt.nodes) > 1 else "It has written nothing"
        reason = f"{who} for {format_duration(timeout)}, so it counts as hung."
        with transaction.atomic():
            workload = lock_workload(attempt.workload)
            attempt.refresh_from_db(fields=["outcome"])
            if not attempt.outcome:
                attempt.decide(Outcome.HUNG, reason)
                transition(workload, Trigger.STOP, reason)
                enqueue_reconcile(attempt.pk)
