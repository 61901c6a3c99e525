"""What a workload's owner, or an administrator of its project, does to it: cancel, pause, resume, change, delete."""

from collections.abc import Sequence

from django.db import transaction
from django.utils import timezone

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.selectors.ends import describe_scope_end
from tenants.services import audit
from tenants.services.bulk_actions import RowCheck
from tenants.services.dependents import require_no_dependents
from turnwell.errors import Conflict, NotFound
from workloads import logs, signals
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.stopping import announce_stop, audit_state_change, describe_action, stop_workload
from workloads.lifecycle.transitions import lock_workload, require_transition, transition
from workloads.models import Activity, DataSource, UnknownJob, Workload, WorkloadGroup
from workloads.selectors.dependents import possibly_needed_ids
from workloads.selectors.sharing import may_enter
from workloads.services.changes import request_change
from workloads.services.data import remove_data_source
from workloads.services.relabelling import relabel
from workloads.specs.states import Outcome, State, Trigger
from workloads.specs.workloads import WorkloadChange
from workloads.storage.sizes import measure_deleted


def may_control(principal: Principal, workload: Workload) -> bool:
    return principal.can(_required_permission(principal, workload), workload.project)


def require_control(principal: Principal, workload: Workload) -> None:
    principal.require(_required_permission(principal, workload), workload.project)


def check_cancel(principal: Principal, workload: Workload) -> None:
    require_control(principal, workload)
    require_transition(workload, Trigger.CANCEL)


def check_pause(principal: Principal, workload: Workload) -> None:
    require_control(principal, workload)
    require_transition(workload, Trigger.PAUSE)
    if workload.is_ending_for_good:
        raise Conflict(f"Workload {workload.key} cannot be paused: it is being {workload.ending}.")


def make_resume_check(principal: Principal, workloads: Sequence[Workload]) -> RowCheck:
    jobs = {job.workload_id: job for job in UnknownJob.objects.filter(workload__in=workloads).order_by("-pk")}
    heirs = dict(DataSource.objects.filter(home_of__in=workloads).values_list("home_of", "home_heir__key"))

    def check(workload: Workload) -> None:
        require_control(principal, workload)
        require_transition(workload, Trigger.RESUME)
        if workload.project.is_past_its_end:
            raise Conflict(describe_scope_end(workload.project))
        if workload.is_task and Workload.objects.filter(key=workload.array_key, state=State.PAUSED).exists():
            raise Conflict(f"Its whole array is paused. Resume that: {workload.array_key}.")
        if workload.pk in jobs:
            raise Conflict(jobs[workload.pk].description)
        heir = heirs.get(workload.pk)
        if heir:
            raise Conflict(
                f"Workspace {heir} is starting with this one's home folder. Use that one, or cancel it first."
            )

    return check


def make_delete_check(principal: Principal, workloads: Sequence[Workload]) -> RowCheck:
    needed_ids = possibly_needed_ids(workloads)

    def check(workload: Workload) -> None:
        _check_delete(principal, workload)
        if workload.pk in needed_ids:
            with transaction.atomic():
                _require_no_dependents(principal, workload)

    return check


@transaction.atomic
def cancel(principal: Principal, workload: Workload, comment: str = "") -> Workload:
    workload = _lock_undeleted(workload)
    check_cancel(principal, workload)
    if not workload.is_ending_for_good:
        message = describe_action("Cancelled", principal, comment)
        with audit_state_change(principal, workload, "cancel", comment=comment):
            stop_workload(principal, workload, Trigger.CANCEL, Outcome.CANCELLED, message)
        announce_stop(principal, workload, message)
    return workload


@transaction.atomic
def pause(principal: Principal, workload: Workload, comment: str = "") -> Workload:
    """Whatever runs is stopped as by a preemption, and nothing starts until it is resumed."""
    workload = _lock_undeleted(workload)
    check_pause(principal, workload)
    if not workload.ending:
        message = describe_action("Paused", principal, comment)
        with audit_state_change(principal, workload, "pause", comment=comment):
            stop_workload(principal, workload, Trigger.PAUSE, Outcome.PAUSED, message)
        announce_stop(principal, workload, message)
    return workload


@transaction.atomic
def resume(principal: Principal, workload: Workload) -> Workload:
    """The workload returns to the queue, and keeps its age and its approval."""
    workload = _lock_undeleted(workload)
    make_resume_check(principal, [workload])(workload)
    with audit_state_change(principal, workload, "resume"):
        requeue(workload, f"Resumed by {principal.name}.", principal.name)
    return workload


def requeue(workload: Workload, message: str, actor: str = "") -> None:
    workload.ending = workload.ending_reason = ""
    workload.awaits_slot = workload.is_task  # or it could pass its array's cap
    workload.save(update_fields=["ending", "ending_reason", "awaits_slot"])
    transition(workload, Trigger.RESUME, message, actor)
    pause_for_unknown_job(workload)


def pause_for_unknown_job(workload: Workload) -> None:
    """Pauses a locked, queued workload if the cluster has a Job of it that the database does not know."""
    job = workload.unknown_jobs.first() if workload.state == State.QUEUED else None
    if job:
        transition(workload, Trigger.PAUSE, job.description)
        announce_stop(Principal.system(), workload, f"Paused. {job.description}")


@transaction.atomic
def keep_running(principal: Principal, workload: Workload) -> Workload:
    """Restarts the idle timers of a workspace, and of a workload whose GPUs are idle."""
    workload = lock_workload(workload)
    if not may_enter(principal, workload):
        require_control(principal, workload)
    for attempt in workload.attempts.filter(ended_at=None):
        workload.attempts.filter(pk=attempt.pk).update(active_at=timezone.now(), idle_stop_at=None)
        Activity.objects.filter(attempt=attempt).reset_idleness()
        enqueue_reconcile(attempt.pk)
    return workload


@transaction.atomic
def change(principal: Principal, workload: Workload, spec: WorkloadChange) -> Workload:
    workload = _lock_for_control(principal, workload)
    terms = spec.given("time_limit", "priority")
    if terms or "labels" not in spec.model_fields_set:
        request_change(principal, workload, terms)
    if spec.labels:
        relabel(principal, workload, spec.labels)
    return workload


@transaction.atomic
def delete(principal: Principal, workload: Workload) -> None:
    """Erases all that it has stored, and hides it. Its attempts stay, because usage is derived from them."""
    workload.refresh_from_db(fields=["state"])
    _check_delete(principal, workload)
    _require_no_dependents(principal, workload)
    # The row's lock comes after that of the dependents, and the workload may have changed hands meanwhile.
    discard(_lock_for_control(principal, workload))
    audit.record(principal, "workload.delete", workload.key, workload.project, old={"name": workload.name})


def discard(workload: Workload) -> None:
    """Marks a locked workload as deleted, and erases its variables, home folder and logs. Its usage stays."""
    workload.deleted_at = timezone.now()
    workload.env = {}
    workload.code = None
    workload.launcher = workload.launcher and workload.launcher | {"env": {}}
    workload.save(update_fields=["deleted_at", "env", "code", "launcher"])
    for home in DataSource.objects.filter(home_of=workload):
        remove_data_source(home, erase=True)
    signals.changed.send(Workload, workloads=[workload])
    logs.empty_logs([workload.pk])  # so that the sweep erases the files, should this process die first
    transaction.on_commit(lambda: logs.discard_logs(workload), robust=True)
    transaction.on_commit(lambda: measure_deleted(workload), robust=True)
    if workload.is_array:
        _discard_tasks(workload)


def _discard_tasks(array: Workload) -> None:
    """The sweep erases their logs' files, since there can be thousands."""
    array.tasks.update(deleted_at=array.deleted_at, env={}, code=None, launcher=array.launcher)
    WorkloadGroup.objects.filter(pk=array.key).update(each=[])  # these can be the values of variables
    started = list(array.tasks.filter(attempts__number=1))
    signals.changed.send(Workload, workloads=started)
    logs.empty_logs([task.pk for task in started])


def _check_delete(principal: Principal, workload: Workload) -> None:
    require_control(principal, workload)
    workload.require_ended()
    workload.require_no_trial("Delete the experiment.")
    workload.require_no_task("Delete the array.")


def _require_no_dependents(principal: Principal, workload: Workload) -> None:
    require_no_dependents(principal, workload, refusal=f"Workload {workload.key} cannot be deleted")


def _required_permission(principal: Principal, workload: Workload) -> Permission:
    return Permission.SUBMIT if workload.is_owned_by(principal) else Permission.MANAGE_WORKLOADS


def _lock_for_control(principal: Principal, workload: Workload) -> Workload:
    """Locks the row, and then checks the right: a hand-over may have changed its owner since it was read."""
    workload = _lock_undeleted(workload)
    require_control(principal, workload)
    return workload


def _lock_undeleted(workload: Workload) -> Workload:
    workload = lock_workload(workload)
    if workload.deleted_at:
        raise NotFound(f"Workload {workload.key} has been deleted.")
    return workload
