"""Every way of stopping work before it has finished.

Stopping an attempt decides its outcome, moves its workload to `stopping`, and enqueues the reconciler. The reconciler
then signals the pods, and ends the attempt once they have gone.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import audit
from workloads import signals
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.transitions import can_transition, lock_workload, transition, transition_all
from workloads.models import Attempt, Workload
from workloads.specs.states import ACTIVE, Outcome, State, Trigger


@transaction.atomic
def stop_attempt(attempt: Attempt, outcome: Outcome, reason: str) -> bool:
    """Stops one attempt, whose outcome then decides whether the workload is queued again.

    Returns False, and changes nothing, if the attempt already has an outcome.
    """
    attempt.workload = lock_workload(attempt.workload)
    attempt.refresh_from_db(fields=["outcome"])
    if attempt.outcome:
        return False
    _request_stop(attempt, outcome, reason)
    transition(attempt.workload, Trigger.STOP, reason)
    return True


def preempt_attempts(reasons: Mapping[Attempt, str]) -> None:
    """Stops a scheduling cycle's victims together. Their workloads must be locked."""
    if not reasons:
        return
    for attempt, reason in reasons.items():
        _request_stop(attempt, Outcome.PREEMPTED, reason)
    transition_all([(attempt.workload, Trigger.STOP, reason) for attempt, reason in reasons.items()], preempting=True)


def stop_workload(principal: Principal, workload: Workload, trigger: Trigger, outcome: Outcome, message: str) -> None:
    """Cancels, revokes or pauses a locked workload, and stops its attempt if it has one.

    An array's tasks follow it, in `arrays.follow_moves`.
    """
    if workload.is_array and workload.state == State.QUEUED:
        _catch_up_with_tasks(workload)
    _begin_ending(workload, outcome, message)
    transition(workload, trigger, message, principal.name)


def stop_tasks(tasks: Sequence[Workload], trigger: Trigger, outcome: Outcome, message: str, actor: str) -> None:
    """Like `stop_workload`, for those of an array's locked tasks that are not stopped that way already."""
    stopping = [
        task
        for task in tasks
        if can_transition(task, trigger) and not task.is_ending_for_good and task.ending != outcome
    ]
    for task in stopping:
        _begin_ending(task, outcome, message)
    transition_all([(task, trigger, message) for task in stopping], actor)


def lock_released_tasks(array: Workload) -> list[Workload]:
    """The unfinished tasks that an array does not hold back. A scheduling cycle locks them in the same order."""
    released = array.tasks.filter(awaits_slot=False, ended_at=None)
    return list(released.select_for_update(of=["self"]).select_related("project").order_by("pk"))


def pause_automatically(workload: Workload, message: str) -> None:
    """Pauses a locked workload in the portal's own name, with an audit entry."""
    system = Principal.system()
    with audit_state_change(system, workload, "pause", comment=message):
        stop_workload(system, workload, Trigger.PAUSE, Outcome.PAUSED, message)
    announce_stop(system, workload, message)


def pause_for_ended_project(workload: Workload) -> None:
    pause_automatically(workload, f"Paused. {workload.project.end_notice} With a later end, this can be resumed.")


def announce_stop(principal: Principal, workload: Workload, message: str) -> None:
    """Has the owner notified that a workload was cancelled, paused or stopped, unless that was their own doing."""
    if not acts_for(principal, workload.requester):
        actor = principal.name if principal.account else ""
        signals.stopped_by_other.send(Workload, workload=workload, message=message, actor=actor)


def acts_for(principal: Principal, requester: Account) -> bool:
    """Whether both count as one person, as somebody and their service accounts do."""
    return principal.account is not None and principal.account.responsible_id == requester.responsible_id


def describe_action(verb: str, principal: Principal, comment: str) -> str:
    """Who did it and why, such as: Paused by ada@example.com: “It fills the disk”."""
    return f"{verb} by {principal.name}" + (f": “{comment}”" if comment else ".")


@contextmanager
def audit_state_change(principal: Principal, workload: Workload, action: str, **details: object) -> Iterator[None]:
    """Writes an audit entry with the workload's state before and after the block."""
    old = {"state": workload.state}
    yield
    new = {"state": workload.state, **{key: value for key, value in details.items() if value}}
    audit.record(principal, f"workload.{action}", workload.key, workload.project, old, new)


def _catch_up_with_tasks(array: Workload) -> None:
    """A task may have started since the array was reconciled, and the array must not end before that has stopped."""
    if any(task.state in ACTIVE for task in lock_released_tasks(array)):
        transition(array, Trigger.START, "Its tasks have begun to run.")


def _begin_ending(workload: Workload, outcome: Outcome, message: str) -> None:
    if workload.state not in ACTIVE:
        return
    workload.ending = outcome
    workload.ending_reason = message
    workload.save(update_fields=["ending", "ending_reason"])
    if not workload.is_array:
        _request_stop(workload.attempts.get(ended_at=None), outcome, message)


def _request_stop(attempt: Attempt, outcome: Outcome, reason: str) -> None:
    attempt.decide(outcome, reason)
    enqueue_reconcile(attempt.pk)
