"""What a workload's owner, or an administrator of its project, does to it."""

from collections.abc import Mapping
from copy import copy
from math import inf
from typing import Any

from django.db import transaction
from django.utils import timezone

from quotas.rules.policies import Policy
from quotas.services.enqueueing import enqueue_scheduling
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from tenants.services.saving import assign_fields
from turnwell.errors import Conflict, FieldErrors, Invalid, NotFound
from turnwell.quantities import format_duration
from workloads import logs, signals
from workloads.approvals.rules import ask_approval
from workloads.lifecycle import tracking
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.stopping import audit_state_change, stop_workload
from workloads.lifecycle.transitions import lock_workload, require_transition, set_reason, transition
from workloads.models import Activity, DataSource, TimelineEntry, Workload
from workloads.models.workloads import PRIORITY_RANKS
from workloads.scheduling.calendar_constraints import CalendarConstraints
from workloads.scheduling.snapshot import PoolSnapshot
from workloads.selectors.sharing import may_enter
from workloads.services.data import remove_data_source
from workloads.specs.states import Outcome, State, Trigger
from workloads.specs.workloads import WorkloadChange


def may_control(principal: Principal, workload: Workload) -> bool:
    return principal.can(_needed(principal, workload), workload.project)


def require_control(principal: Principal, workload: Workload) -> None:
    principal.require(_needed(principal, workload), workload.project)


@transaction.atomic
def cancel(principal: Principal, workload: Workload) -> Workload:
    workload = _controlled(principal, workload)
    require_transition(workload, Trigger.CANCEL)
    if not workload.is_ending_for_good:
        with audit_state_change(principal, workload, "cancel"):
            stop_workload(principal, workload, Trigger.CANCEL, Outcome.CANCELLED, f"Cancelled by {principal.name}.")
    return workload


@transaction.atomic
def pause(principal: Principal, workload: Workload) -> Workload:
    """Whatever runs is stopped as by a preemption, and nothing starts until it is resumed."""
    workload = _controlled(principal, workload)
    require_transition(workload, Trigger.PAUSE)
    if workload.is_ending_for_good:
        raise Conflict(f"Workload {workload.key} cannot be paused: it is being {workload.ending}.")
    if not workload.ending:
        with audit_state_change(principal, workload, "pause"):
            stop_workload(principal, workload, Trigger.PAUSE, Outcome.PAUSED, f"Paused by {principal.name}.")
    return workload


@transaction.atomic
def resume(principal: Principal, workload: Workload) -> Workload:
    """It returns to the queue with its age and its approval."""
    workload = _controlled(principal, workload)
    require_transition(workload, Trigger.RESUME)
    if job := workload.unknown_jobs.first():
        raise Conflict(job.sentence)
    if heir := DataSource.objects.filter(home_of=workload).values_list("home_heir__key", flat=True).first():
        raise Conflict(f"Workspace {heir} is starting with this one's home folder. Use that one, or cancel it first.")
    with audit_state_change(principal, workload, "resume"):
        requeue(workload, f"Resumed by {principal.name}.", principal.name)
    return workload


def requeue(workload: Workload, message: str, actor: str = "") -> None:
    workload.ending = workload.ending_reason = ""
    workload.save(update_fields=["ending", "ending_reason"])
    transition(workload, Trigger.RESUME, message, actor)
    pause_for_unknown_job(workload)


def pause_for_unknown_job(workload: Workload) -> None:
    """Takes a locked workload out of the queue, if the cluster has a Job of it that the database does not know."""
    if workload.state == State.QUEUED and (job := workload.unknown_jobs.first()):
        transition(workload, Trigger.PAUSE, job.sentence)


@transaction.atomic
def keep_running(principal: Principal, workload: Workload) -> Workload:
    """Counts as use of an idle workspace, and of idle GPUs."""
    workload = lock_workload(workload)
    if not may_enter(principal, workload):
        require_control(principal, workload)
    for attempt in workload.attempts.filter(ended_at=None):
        workload.attempts.filter(pk=attempt.pk).update(active_at=timezone.now(), idle_stop_at=None)
        Activity.objects.filter(attempt=attempt).start_afresh()
        enqueue_reconcile(attempt.pk)
    return workload


@transaction.atomic
def change(principal: Principal, workload: Workload, entry: WorkloadChange) -> Workload:
    """Asking for more than was approved needs approval again. It runs, or keeps its place, as it is meanwhile."""
    workload = _controlled(principal, workload)
    if workload.is_final:
        raise Conflict(f"Workload {workload.key} cannot be changed: its state is {workload.state}.")
    if workload.state == State.AWAITING_APPROVAL:
        workload.require_no_trial("It asks for the whole experiment's approval, so fork that with the change.")
    policy, problems, values = Policy.for_scope(workload.project), FieldErrors(), entry.given("time_limit", "priority")
    changed = copy(workload)
    if not (new := assign_fields(changed, values)[1]):
        return workload
    policy.check(
        problems, changed.time_limit if "time_limit" in new else 1, changed.priority if "priority" in new else None
    )
    problems.raise_if_any()
    values = {field: getattr(changed, field) for field in new}
    asked_before = _as_asked(workload)
    pending_before = workload.pending_change
    if _asks_more(changed, workload) and ask_approval(changed, policy.scopes):
        assign_fields(changed, values := (workload.pending_change or {}) | values)
        ask_approval(changed, policy.scopes)
        _ask_again(principal, workload, changed, values)
    else:
        apply_change(principal, workload, values)
    if pending_before and not workload.pending_change:
        workload.withdrawn_change = pending_before
    elif asked_before and workload.awaits_decision:
        asked_now = _as_asked(workload)
        assert asked_now
        workload.is_raised = workload.is_raised or _asks_more(asked_now, asked_before)
    workload.save(update_fields=["is_raised", "withdrawn_change"])
    return workload


def _asks_more(workload: Workload, than: Workload) -> bool:
    is_longer = (workload.time_limit or inf) > (than.time_limit or inf)
    return is_longer or PRIORITY_RANKS[workload.priority] > PRIORITY_RANKS[than.priority]


def _as_asked(workload: Workload) -> Workload | None:
    """A copy with the terms that were last put before an approver, if those have not been decided."""
    change = workload.pending_change or workload.withdrawn_change
    if not change and not workload.awaits_decision:
        return None
    asked = copy(workload)
    assign_fields(asked, change or {})
    return asked


def apply_change(principal: Principal, workload: Workload, values: Mapping[str, Any]) -> None:
    if "time_limit" in values and (values["time_limit"] or inf) > (workload.time_limit or inf):
        _require_loans_can_go_back(workload, values["time_limit"] or inf)
    old, new = assign_fields(workload, values)
    waiting = {field: value for field, value in (workload.pending_change or {}).items() if field not in values}
    workload.revision, workload.pending_change = workload.revision + 1, waiting or None
    workload.save(update_fields=["revision", "pending_change", *new])
    audit.record(principal, "workload.change", workload.key, workload.project, old, new)
    message = f"{principal.name} set {describe_change(values)}."
    TimelineEntry.objects.create(workload=workload, kind="changed", message=message, actor=principal.name)
    enqueue_scheduling(workload.pool_ids)
    for attempt in workload.attempts.filter(ended_at=None):
        enqueue_reconcile(attempt.pk)


def _require_loans_can_go_back(workload: Workload, time_limit: float) -> None:
    attempt = None if workload.preemptible else workload.attempts.filter(ended_at=None).first()
    if not attempt or not attempt.pool.loans.active().filter(borrower__in=workload.project.lineage).exists():
        return
    live = PoolSnapshot(attempt.pool)
    if workload.pk in live.state.running and workload.project_id in live.state.branches:
        left = time_limit - workload.ran_for - attempt.running_time.total_seconds()
        request = live.state.release(workload.pk).request._replace(time_left=left)
        if refusal := CalendarConstraints(attempt.pool, live.state, live.now).beyond_a_loan(request):
            raise Invalid.at("time_limit", refusal)


def describe_change(values: Mapping[str, Any]) -> str:
    limit = format_duration(values["time_limit"]) if values.get("time_limit") else "none"
    parts = {"time_limit": f"the time limit to {limit}", "priority": f"the priority to {values.get('priority')}"}
    return " and ".join(text for field, text in parts.items() if field in values)


def _ask_again(principal: Principal, workload: Workload, changed: Workload, values: dict[str, Any]) -> None:
    is_let_in = workload.state != State.AWAITING_APPROVAL
    fields = ["approval_scope", "approval_path", "approval_reason", "approval_expires_at"]
    fields += [] if is_let_in else ["decided_by", "decided_at", "decision_comment"]
    for field in fields:
        setattr(workload, field, getattr(changed, field))
    workload.changed_by, workload.pending_change = principal.account, values if is_let_in else None
    if is_let_in:  # otherwise `apply_change` counts it
        workload.revision += 1
    workload.save(update_fields=[*fields, "changed_by", "pending_change", "revision"])
    if principal.account:
        workload.changers.add(principal.account.responsible_id)
    why = f"Waiting for approval: {workload.approval_reason}."
    if is_let_in:
        audit.record(
            principal, "workload.ask-change", workload.key, workload.project, *assign_fields(copy(workload), values)
        )
        message = f"{principal.name} asked to set {describe_change(values)}. {why}"
        TimelineEntry.objects.create(workload=workload, kind="changed", message=message, actor=principal.name)
    else:
        apply_change(principal, workload, values)
        set_reason(workload, message := why)
    signals.asked_again.send(Workload, workload=workload, message=message, actor=principal.name)


@transaction.atomic
def delete(principal: Principal, workload: Workload) -> None:
    """Erases all that it has stored, and hides it. Its attempts stay, because usage is derived from them."""
    require_control(principal, workload)
    workload.refresh_from_db(fields=["state"])
    if not workload.is_final:
        raise Conflict(f"Workload {workload.key} has not ended: its state is {workload.state}. Cancel it first.")
    workload.require_no_trial("Delete the experiment.")
    require_no_dependents(principal, workload, refusal=f"Workload {workload.key} cannot be deleted")
    discard(_controlled(principal, workload))  # its row is locked after its dependents, and may have changed hands
    audit.record(principal, "workload.delete", workload.key, workload.project, old={"name": workload.name})


def discard(workload: Workload) -> None:
    workload.deleted_at, workload.env, workload.code = timezone.now(), {}, None
    workload.launcher = workload.launcher and workload.launcher | {"env": {}}
    workload.save(update_fields=["deleted_at", "env", "code", "launcher"])
    for home in DataSource.objects.filter(home_of=workload):
        remove_data_source(home, erase=True)
    tracking.changed.send(Workload, workloads=[workload])
    logs.empty_logs([workload.pk])  # so that the sweep erases the files, should this process die first
    transaction.on_commit(lambda: logs.discard_logs(workload), robust=True)


def _needed(principal: Principal, workload: Workload) -> Permission:
    return Permission.SUBMIT if workload.is_owned_by(principal) else Permission.MANAGE_WORKLOADS


def _controlled(principal: Principal, workload: Workload) -> Workload:
    """Locks the row, and then checks the right: a hand-over may have changed its owner since it was read."""
    workload = lock_workload(workload)
    if workload.deleted_at:
        raise NotFound(f"Workload {workload.key} has been deleted.")
    require_control(principal, workload)
    return workload
