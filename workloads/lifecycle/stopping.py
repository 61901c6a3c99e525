"""Stops a workload before it has finished."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenants.auth.principal import Principal
from tenants.services import audit
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.transitions import move
from workloads.models import Workload
from workloads.specs.states import ACTIVE, Outcome, Trigger


def end_early(principal: Principal, workload: Workload, trigger: Trigger, outcome: Outcome, message: str) -> None:
    if workload.state in ACTIVE:
        workload.ending, workload.ending_reason = outcome, message
        workload.save(update_fields=["ending", "ending_reason"])
        attempt = workload.attempts.get(ended_at=None)
        attempt.decide(outcome, message)
        enqueue_reconcile(attempt.pk)
    move(workload, trigger, message, principal.name)


@contextmanager
def audited(principal: Principal, workload: Workload, action: str, **details: object) -> Iterator[None]:
    old = {"state": workload.state}
    yield
    new = {"state": workload.state, **{key: value for key, value in details.items() if value}}
    audit.record(principal, f"workload.{action}", workload.key, workload.project, old, new)
