"""Pins each Git data source to a commit at a workload's first start, so that every attempt and worker gets the same."""

from collections.abc import Collection

from workloads.backends.protocol import WorkerStatus
from workloads.lifecycle.transitions import add_timeline_note
from workloads.models import Attempt
from workloads.specs.states import Outcome


def has_new_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> bool:
    pinned = attempt.workload.commits
    return any(pinned.get(name) != commit for worker in workers for name, commit in worker.commits.items())


def pin_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> None:
    """The workload must be locked. A gang whose workers differ starts again, on the commit that was seen first."""
    workload = attempt.workload
    for worker in workers:
        for name, commit in worker.commits.items():
            if name not in workload.commits:
                workload.commits[name] = commit
                workload.save(update_fields=["commits"])
                message = f"Data source {name} is at commit {commit[:12]}. Every attempt gets that commit."
                add_timeline_note(workload, message)
            elif workload.commits[name] != commit:
                reason = f"Somebody pushed to {name} while its workers were checking it out."
                attempt.decide(Outcome.CODE_CHANGED, reason)
