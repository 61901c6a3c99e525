"""Stops an attempt that has written nothing to its logs for as long as its `no_output_timeout`."""

from datetime import timedelta

from django.utils import timezone

from turnwell.quantities import format_duration
from workloads.lifecycle.stopping import stop_attempt
from workloads.models import Attempt
from workloads.specs.states import Outcome


def stop_if_silent(attempt: Attempt) -> None:
    """Call this just after every worker's log has been copied, or a slow copy would look like silence."""
    timeout_seconds = attempt.workload.no_output_timeout
    if not timeout_seconds or not attempt.started_at or attempt.outcome:
        return
    now = timezone.now()
    size = sum(attempt.logs.values_list("size", flat=True))
    # An earlier release marked a log complete at its size limit. Such a log's worker may be writing unseen.
    if size != attempt.output_size or not attempt.output_at or attempt.logs.filter(is_complete=True).exists():
        Attempt.objects.filter(pk=attempt.pk).update(output_size=size, output_at=now)
    elif now - attempt.output_at >= timedelta(seconds=timeout_seconds):
        silence = "No worker has written anything" if len(attempt.nodes) > 1 else "It has written nothing"
        stop_attempt(attempt, Outcome.HUNG, f"{silence} for {format_duration(timeout_seconds)}, so it counts as hung.")
