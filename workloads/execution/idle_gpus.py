"""A pool's rule for work whose GPUs stay idle: a warning, and then a pause."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from quotas.models import Pool
from quotas.models.periods import format_utc
from tenants.auth.principal import Principal
from turnwell.quantities import format_duration
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.stopping import audit_state_change, stop_workload
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Activity, Attempt, TimelineEntry
from workloads.specs.states import Outcome, State, Trigger


def keep_idle_rules() -> None:
    """Work is paused only at a time that its owner was told of, however the rule has changed since."""
    now = timezone.now()
    Activity.objects.filter(is_warned=True, attempt__pool__idle_gpus_warn_after=None).update(is_warned=False)
    Activity.objects.filter(pause_at__isnull=False, attempt__pool__idle_gpus_stop_after=None).update(pause_at=None)
    for pool in Pool.objects.exclude(idle_gpus_warn_after=None):
        warn, stop = (timedelta(seconds=each or 0) for each in (pool.idle_gpus_warn_after, pool.idle_gpus_stop_after))
        idle = Activity.objects.fresh().filter(attempt__pool=pool, idle_since__lte=now - warn)
        for activity in idle.select_related("attempt__workload"):
            assert activity.idle_since
            if not activity.is_warned or (stop and not activity.pause_at):
                activity.pause_at = now + stop - warn if stop else None
                _act(activity, pool, pauses=False)
            elif activity.pause_at and max(activity.pause_at, activity.idle_since + stop) <= now:
                _act(activity, pool, pauses=True)


def idle_gpus_warning(attempt: Attempt) -> str:
    if not attempt.pool.idle_gpus_warn_after:
        return ""
    warned = Activity.objects.fresh().filter(attempt=attempt, is_warned=True).first()
    return _warning(warned, attempt.pool) if warned else ""


@transaction.atomic
def _act(activity: Activity, pool: Pool, *, pauses: bool) -> None:
    workload = lock_workload(activity.attempt.workload)
    # Its owner may just have chosen to keep it running.
    still_idle = Activity.objects.fresh().filter(pk=activity.pk, idle_since=activity.idle_since)
    if workload.state != State.RUNNING or not still_idle.update(is_warned=True, pause_at=activity.pause_at):
        return
    if not pauses:
        TimelineEntry.objects.create(workload=workload, kind="idle", message=_warning(activity, pool))
        enqueue_reconcile(activity.pk)
        return
    length = format_duration(pool.idle_gpus_stop_after or 0)
    message = f"Paused: its GPUs were under {pool.idle_gpus_below}% busy for {length}. Resume it to go on."
    with audit_state_change(Principal.system(), workload, "pause", comment=message):
        stop_workload(Principal.system(), workload, Trigger.PAUSE, Outcome.PAUSED, message)


def _warning(activity: Activity, pool: Pool) -> str:
    assert activity.idle_since
    idle = f"Its GPUs have been under {pool.idle_gpus_below}% busy since {format_utc(activity.idle_since)}."
    due = activity.pause_at if pool.idle_gpus_stop_after else None
    return f"{idle} Unless they are used, it will be paused at {format_utc(due)}." if due else idle
