"""Fixes the commit of each Git data source at a workload's first start, so that every attempt and worker has it."""

from collections.abc import Collection

from workloads.backends.protocol import WorkerStatus
from workloads.models import Attempt, TimelineEntry
from workloads.specs.states import Outcome


def has_new_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> bool:
    return any(not worker.commits.items() <= attempt.workload.commits.items() for worker in workers)


def pin_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> None:
    """The workload must be locked. A gang whose workers differ starts again, on the commit that was seen first."""
    workload = attempt.workload
    for name, commit in (pair for worker in workers for pair in worker.commits.items()):
        if name not in workload.commits:
            workload.commits[name] = commit
            workload.save(update_fields=["commits"])
            message = f"Data source {name} is at commit {commit[:12]}. Every attempt gets that commit."
            TimelineEntry.objects.create(workload=workload, kind="note", message=message)
        elif workload.commits[name] != commit:
            attempt.decide(Outcome.CODE_CHANGED, f"Somebody pushed to {name} while its workers were checking it out.")
