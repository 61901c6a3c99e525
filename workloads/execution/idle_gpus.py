"""Enforces a pool's rule for workloads whose GPUs stay idle: first a warning, and then a pause."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from quotas.models import Pool
from quotas.models.periods import format_utc
from turnwell.quantities import format_duration
from workloads.lifecycle.enqueueing import enqueue_reconcile
from workloads.lifecycle.stopping import pause_automatically
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Activity, Attempt, TimelineEntry, Workload
from workloads.specs.states import State


def enforce_idle_rules() -> None:
    """A workload is never paused before the time that its owner was warned of, however the rule has changed since."""
    now = timezone.now()
    Activity.objects.filter(is_warned=True, attempt__pool__idle_gpus_warn_after=None).update(is_warned=False)
    Activity.objects.filter(pause_at__isnull=False, attempt__pool__idle_gpus_stop_after=None).update(pause_at=None)
    for pool in Pool.objects.exclude(idle_gpus_warn_after=None):
        warn_after = timedelta(seconds=pool.idle_gpus_warn_after or 0)
        stop_after = timedelta(seconds=pool.idle_gpus_stop_after or 0)
        idle = Activity.objects.fresh().filter(attempt__pool=pool, idle_since__lte=now - warn_after)
        for activity in idle.select_related("attempt__workload"):
            assert activity.idle_since
            if not activity.is_warned or (stop_after and not activity.pause_at):
                activity.pause_at = now + stop_after - warn_after if stop_after else None
                _warn(activity, pool)
            elif activity.pause_at and max(activity.pause_at, activity.idle_since + stop_after) <= now:
                _pause(activity, pool)


def idle_gpus_warning(attempt: Attempt) -> str:
    if not attempt.pool.idle_gpus_warn_after:
        return ""
    activity = Activity.objects.fresh().filter(attempt=attempt, is_warned=True).first()
    return _warning(activity, attempt.pool) if activity else ""


@transaction.atomic
def _warn(activity: Activity, pool: Pool) -> None:
    workload = lock_workload(activity.attempt.workload)
    if _mark_warned(activity, workload):
        TimelineEntry.objects.create(workload=workload, kind="idle", message=_warning(activity, pool))
        enqueue_reconcile(activity.attempt_id)  # The reconciler adds the warning to the workload's reason.


@transaction.atomic
def _pause(activity: Activity, pool: Pool) -> None:
    workload = lock_workload(activity.attempt.workload)
    if _mark_warned(activity, workload):
        duration = format_duration(pool.idle_gpus_stop_after or 0)
        message = f"Paused: its GPUs were under {pool.idle_gpus_below}% busy for {duration}. Resume it to go on."
        pause_automatically(workload, message)


def _mark_warned(activity: Activity, workload: Workload) -> bool:
    """Returns False if the workload has stopped, or if its owner has just chosen to keep it running."""
    still_idle = Activity.objects.fresh().filter(pk=activity.pk, idle_since=activity.idle_since)
    return workload.state == State.RUNNING and bool(still_idle.update(is_warned=True, pause_at=activity.pause_at))


def _warning(activity: Activity, pool: Pool) -> str:
    assert activity.idle_since
    warning = f"Its GPUs have been under {pool.idle_gpus_below}% busy since {format_utc(activity.idle_since)}."
    if activity.pause_at and pool.idle_gpus_stop_after:
        warning += f" Unless they are used, it will be paused at {format_utc(activity.pause_at)}."
    return warning
