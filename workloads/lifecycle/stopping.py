"""Every way of stopping work before it has finished.

Stopping an attempt decides its outcome, moves its workload to `stopping`, and enqueues the reconciler. The reconciler
then signals the pods, and ends the attempt once they have gone.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.models import Account
from tenants.services import audit
from workloads import signals
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.transitions import lock_workload, transition, transition_all
from workloads.models import Attempt, Workload
from workloads.specs.states import ACTIVE, Outcome, Trigger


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
    """Cancels, revokes or pauses a locked workload, and stops its attempt if it has one."""
    if workload.state in ACTIVE:
        workload.ending = outcome
        workload.ending_reason = message
        workload.save(update_fields=["ending", "ending_reason"])
        _request_stop(workload.attempts.get(ended_at=None), outcome, message)
    transition(workload, trigger, message, principal.name)


def pause_automatically(workload: Workload, message: str) -> None:
    """Pauses a locked workload in the portal's own name, with an audit entry."""
    system = Principal.system()
    with audit_state_change(system, workload, "pause", comment=message):
        stop_workload(system, workload, Trigger.PAUSE, Outcome.PAUSED, message)
    announce_stop(system, workload, message)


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


def _request_stop(attempt: Attempt, outcome: Outcome, reason: str) -> None:
    attempt.decide(outcome, reason)
    enqueue_reconcile(attempt.pk)
