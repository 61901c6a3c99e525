"""Warns of an idle workspace, and then stops it.

Jupyter is asked what its kernels and terminals have done, since an open tab polls for ever and a busy kernel needs no
tab. Other tools can be judged only by their traffic.
"""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from tenants.auth.principal import Principal
from turnwell.quantities import format_duration
from workloads.execution.web_tools import jupyter_activity
from workloads.lifecycle.stopping import audit_state_change, stop_workload
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Attempt, TimelineEntry
from workloads.specs.states import Outcome, State, Trigger

LONGEST_WARNING = timedelta(minutes=30)


def idle_timeout(attempt: Attempt) -> int:
    """0 is never."""
    return min(filter(None, (attempt.workload.idle_timeout, attempt.pool.idle_timeout)), default=0)


def idle_warning(attempt: Attempt) -> str:
    if not attempt.idle_stop_at:
        return ""
    return f"It is idle, and will be stopped at {attempt.idle_stop_at:%H:%M} UTC unless it is used."


def stop_if_idle(attempt: Attempt) -> None:
    assert attempt.started_at
    now, timeout = timezone.now(), timedelta(seconds=idle_timeout(attempt))
    warning = min(LONGEST_WARNING, timeout / 4)
    known = attempt.active_at
    active_at = known or attempt.started_at
    if timeout and now - active_at >= timeout - warning:
        active_at = max(active_at, jupyter_activity(attempt) or attempt.visited_at or active_at)
    is_idle = bool(timeout) and now - active_at >= timeout - warning
    warned = attempt.idle_stop_at
    attempt.idle_stop_at = (warned or now + warning) if is_idle else None
    with transaction.atomic():
        workload = lock_workload(attempt.workload)
        # Somebody may have used it while Jupyter was being asked.
        unused = Attempt.objects.filter(pk=attempt.pk, active_at=known)
        if workload.state != State.RUNNING or not unused.update(active_at=active_at, idle_stop_at=attempt.idle_stop_at):
            attempt.idle_stop_at = None
        elif is_idle and not warned:
            TimelineEntry.objects.create(workload=workload, kind="idle", message=idle_warning(attempt))
        elif is_idle and warned and now >= warned:
            message = f"Stopped after {format_duration(timeout.total_seconds())} without use. Resume it to go on."
            with audit_state_change(Principal.system(), workload, "pause", comment=message):
                stop_workload(Principal.system(), workload, Trigger.PAUSE, Outcome.PAUSED, message)
