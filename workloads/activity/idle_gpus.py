"""A pool's rule for work whose GPUs stay idle: a warning, and then a pause."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from quotas.models import Pool
from quotas.models.periods import in_utc
from quotas.waking import wake_attempt
from tenants.principal import Principal
from turnwell.quantities import format_duration
from workloads.models import Activity, Attempt, Event
from workloads.services.control import audited, end_early
from workloads.states import Outcome, State, Trigger
from workloads.transitions import locked


def keep_idle_rules() -> None:
    now = timezone.now()
    for pool in Pool.objects.exclude(idle_gpus_warn_after=None):
        since = now - timedelta(seconds=pool.idle_gpus_warn_after or 0)
        idle = Activity.objects.fresh().filter(attempt__pool=pool, idle_since__lte=since)
        for activity in idle.select_related("attempt__workload"):
            if not activity.warned_at or ((due := _stop_time(activity, pool)) and due <= now):
                _act(activity, pool)


def idle_gpus_warning(attempt: Attempt) -> str:
    if not attempt.pool.idle_gpus_warn_after:
        return ""
    warned = Activity.objects.fresh().filter(attempt=attempt, warned_at__isnull=False).first()
    return _warning(warned, attempt.pool) if warned else ""


@transaction.atomic
def _act(activity: Activity, pool: Pool) -> None:
    workload = locked(activity.attempt.workload)
    # Its owner may just have chosen to keep it running.
    still_idle = Activity.objects.fresh().filter(pk=activity.pk, idle_since=activity.idle_since)
    is_warned, activity.warned_at = bool(activity.warned_at), activity.warned_at or timezone.now()
    if workload.state != State.RUNNING or not still_idle.update(warned_at=activity.warned_at):
        return
    if not is_warned:
        Event.objects.create(workload=workload, kind="idle", message=_warning(activity, pool))
        wake_attempt(activity.pk)
        return
    length = format_duration(pool.idle_gpus_stop_after or 0)
    message = f"Paused: its GPUs were under {pool.idle_gpus_below}% busy for {length}. Resume it to go on."
    with audited(Principal.system(), workload, "pause", comment=message):
        end_early(Principal.system(), workload, Trigger.PAUSE, Outcome.PAUSED, message)


def _stop_time(activity: Activity, pool: Pool) -> datetime | None:
    """Counted from the warning, so that a rule which is new gives the same notice."""
    if not (pool.idle_gpus_stop_after and pool.idle_gpus_warn_after and activity.warned_at):
        return None
    return activity.warned_at + timedelta(seconds=pool.idle_gpus_stop_after - pool.idle_gpus_warn_after)


def _warning(activity: Activity, pool: Pool) -> str:
    assert activity.idle_since
    idle = f"Its GPUs have been under {pool.idle_gpus_below}% busy since {in_utc(activity.idle_since)}."
    due = _stop_time(activity, pool)
    return f"{idle} Unless they are used, it will be paused at {in_utc(due)}." if due else idle
