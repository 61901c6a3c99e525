"""What a workload's owner, or an administrator of its project, does to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.utils import timezone

from quotas.waking import wake_attempt, wake_pools
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services import audit
from tenants.services.saving import assign
from turnwell.errors import Conflict
from turnwell.quantities import format_duration
from workloads import logs
from workloads.entries import WorkloadChange
from workloads.models import Event, Workload
from workloads.states import ACTIVE, Outcome, Trigger
from workloads.transitions import locked, move, require_move


def may_control(principal: Principal, workload: Workload) -> bool:
    return principal.can(_needed(principal, workload), workload.project)


@transaction.atomic
def cancel(principal: Principal, workload: Workload) -> Workload:
    workload = _controlled(principal, workload)
    require_move(workload, Trigger.CANCEL)
    if not workload.is_ending_for_good:
        with audited(principal, workload, "cancel"):
            end_early(principal, workload, Trigger.CANCEL, Outcome.CANCELLED, f"Cancelled by {principal.name}.")
    return workload


@transaction.atomic
def pause(principal: Principal, workload: Workload) -> Workload:
    """Whatever runs is stopped as by a preemption, and nothing starts until it is resumed."""
    workload = _controlled(principal, workload)
    require_move(workload, Trigger.PAUSE)
    if workload.is_ending_for_good:
        raise Conflict(f"Workload {workload.key} cannot be paused: it is being {workload.ending}.")
    if not workload.ending:
        with audited(principal, workload, "pause"):
            end_early(principal, workload, Trigger.PAUSE, Outcome.PAUSED, f"Paused by {principal.name}.")
    return workload


@transaction.atomic
def resume(principal: Principal, workload: Workload) -> Workload:
    """It returns to the queue with its age and its approval."""
    workload = _controlled(principal, workload)
    require_move(workload, Trigger.RESUME)
    with audited(principal, workload, "resume"):
        workload.ending = workload.ending_reason = ""
        workload.save(update_fields=["ending", "ending_reason"])
        move(workload, Trigger.RESUME, f"Resumed by {principal.name}.", principal.name)
    return workload


@transaction.atomic
def change(principal: Principal, workload: Workload, entry: WorkloadChange) -> Workload:
    """It keeps its place in the queue, or keeps running."""
    workload = _controlled(principal, workload)
    if workload.is_final:
        raise Conflict(f"Workload {workload.key} cannot be changed: its state is {workload.state}.")
    old, new = assign(workload, entry.given("time_limit", "priority"))
    if not new:
        return workload
    workload.save(update_fields=list(new))
    audit.record(principal, "workload.change", workload.key, workload.project, old, new)
    limit = format_duration(workload.time_limit) if workload.time_limit else "none"
    parts = {"time_limit": f"the time limit to {limit}", "priority": f"the priority to {workload.priority}"}
    message = f"{principal.name} set {' and '.join(parts[field] for field in new)}."
    Event.objects.create(workload=workload, kind="changed", message=message, actor=principal.name)
    wake_pools(workload.pool_ids)
    for attempt in workload.attempts.filter(ended_at=None):
        wake_attempt(attempt.pk)
    return workload


@transaction.atomic
def delete(principal: Principal, workload: Workload) -> None:
    """Removes its logs and hides it. Its attempts stay, because usage is derived from them."""
    workload = _controlled(principal, workload)
    if not workload.is_final:
        raise Conflict(f"Workload {workload.key} has not ended: its state is {workload.state}. Cancel it first.")
    workload.deleted_at, workload.env = timezone.now(), {}
    workload.save(update_fields=["deleted_at", "env"])
    audit.record(principal, "workload.delete", workload.key, workload.project, old={"name": workload.name})
    transaction.on_commit(lambda: logs.discard(workload), robust=True)


def end_early(principal: Principal, workload: Workload, trigger: Trigger, outcome: Outcome, message: str) -> None:
    if workload.state in ACTIVE:
        workload.ending, workload.ending_reason = outcome, message
        workload.save(update_fields=["ending", "ending_reason"])
        attempt = workload.attempts.get(ended_at=None)
        attempt.decide(outcome, message)
        wake_attempt(attempt.pk)
    move(workload, trigger, message, principal.name)


@contextmanager
def audited(principal: Principal, workload: Workload, action: str, **details: str) -> Iterator[None]:
    old = {"state": workload.state}
    yield
    new = {"state": workload.state, **{key: value for key, value in details.items() if value}}
    audit.record(principal, f"workload.{action}", workload.key, workload.project, old, new)


def _needed(principal: Principal, workload: Workload) -> Permission:
    own = principal.account and principal.account.pk in (workload.requester_id, workload.requester.answers_to_id)
    return Permission.SUBMIT if own else Permission.MANAGE_WORKLOADS


def _controlled(principal: Principal, workload: Workload) -> Workload:
    principal.require(_needed(principal, workload), workload.project)
    return locked(workload)
