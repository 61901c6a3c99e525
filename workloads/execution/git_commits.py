"""Pins each Git data source to a commit at a workload's first start, so that every attempt and worker gets the same."""

from collections.abc import Collection

from workloads.backends.protocol import WorkerStatus
from workloads.execution.task_pins import array_commits, lock_pins
from workloads.lifecycle.transitions import add_timeline_note
from workloads.models import Attempt
from workloads.specs.states import Outcome


def has_new_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> bool:
    pinned = attempt.workload.commits
    return any(pinned.get(name) != commit for worker in workers for name, commit in worker.commits.items())


def pin_commits(attempt: Attempt, workers: Collection[WorkerStatus]) -> None:
    """The workload must be locked. A gang or a task that differs starts again, on the commit that was seen first."""
    workload = attempt.workload
    of_array = {}
    if workload.is_task:
        lock_pins(workload)
        of_array = array_commits(workload)
    for worker in workers:
        for name, commit in worker.commits.items():
            if name not in workload.commits:
                workload.commits[name] = pinned = of_array.get(name, commit)
                workload.save(update_fields=["commits"])
                message = f"Data source {name} is at commit {pinned[:12]}. Every attempt gets that commit."
                add_timeline_note(workload, message)
            if workload.commits[name] != commit:
                others = "its array's tasks" if name in of_array else "its workers"
                reason = f"Somebody pushed to {name} while {others} were checking it out."
                attempt.decide(Outcome.CODE_CHANGED, reason)
