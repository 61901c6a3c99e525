"""What happens after a backup is restored, when the clusters are ahead of the database.

No workload may run twice because of that, unless somebody asks for it.
"""

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from django.db import transaction
from django.utils import timezone

from quotas.models import Cluster, Pool
from quotas.models.clusters import JOBS_NOT_COMPARED_ERROR
from quotas.models.periods import format_utc
from quotas.specs.periods import WindowSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from workloads.accounting.spending import invalidate_spending_for
from workloads.execution.restarts import next_transition
from workloads.lifecycle.transitions import can_transition, lock_workload, transition
from workloads.models import Attempt, TimelineEntry, Workload
from workloads.services.maintenance import open_window
from workloads.specs.states import Outcome, State, Trigger


@dataclass(frozen=True)
class RestoreHold:
    """How many pools were paused, and how many workloads the backup has as active and as queued."""

    pools: int
    active: int
    queued: int


@transaction.atomic
def hold_after_restore(made_at: datetime) -> RestoreHold:
    """Pauses every pool for an administrator to resume, and leaves attempts alone until their cluster is compared."""
    system = Principal.system()
    restored = _restore_notice(made_at)
    audit.record(system, "backup.restore", "the site", Scope.objects.site(), new={"made_at": made_at.isoformat()})
    Cluster.objects.filter(restored_to=None).update(restored_to=made_at, error=JOBS_NOT_COMPARED_ERROR)
    pools = list(Pool.objects.in_use().order_by("pk").values_list("name", flat=True))
    for name in pools:
        open_window(system, WindowSpec.parse({"pool": name, "drain": False, "reason": restored}))
    # Whatever use a workspace has had since is not on record, and it must not be stopped as idle for that.
    active = Attempt.objects.filter(ended_at=None).update(active_at=timezone.now(), idle_stop_at=None)

    waiting = Workload.objects.filter(state__in=[State.QUEUED, State.AWAITING_APPROVAL, State.PAUSED], is_array=False)
    message = (
        f"{restored} It was waiting then. If it has run since, that is not on record: cancel it, or it may run again."
    )
    waiting_ids = list(waiting.values_list("pk", flat=True))
    notes = (TimelineEntry(workload_id=workload_id, kind="note", message=message) for workload_id in waiting_ids)
    while batch := list(islice(notes, 1000)):
        TimelineEntry.objects.bulk_create(batch)
    return RestoreHold(pools=len(pools), active=active, queued=waiting.filter(state=State.QUEUED).count())


def end_vanished_attempts(cluster: Cluster, present: Container[str]) -> None:
    """Ends the attempts that the backup has as live, and that have left the cluster or been followed by another.

    `present` has the keys of the attempts of which the cluster holds anything.
    """
    superseded = set(cluster.unknown_jobs.values_list("workload", flat=True))
    for pk, key, workload_id in list(cluster.attempts.filter(ended_at=None).values_list("pk", "key", "workload")):
        if cluster.restored_to and (key not in present or workload_id in superseded):
            _end_unrecorded(pk, cluster.restored_to, has_successor=workload_id in superseded)


@transaction.atomic
def _end_unrecorded(attempt_id: int, made_at: datetime, *, has_successor: bool) -> None:
    """The attempt is charged up to the time of the backup, which is as long as it is known to have run."""
    workload = lock_workload(Workload.objects.get(attempts=attempt_id))
    attempt = workload.attempts.filter(pk=attempt_id, ended_at=None).first()
    if not attempt:
        return
    fate = "has ended since" if attempt.launched_at else "may have run since"
    if has_successor:
        fate = "has been followed by another"
    reason = f"{_restore_notice(made_at)} Attempt {attempt.number} {fate}, and its result is not on record."
    attempt.decide(Outcome.UNRECORDED, reason)
    attempt.ended_at = max(made_at, attempt.started_at or attempt.admitted_at)
    attempt.check_at = timezone.now()
    if attempt.charges_gpus:
        attempt.gpu_seconds = attempt.used_gpus * (attempt.ended_at - attempt.admitted_at).total_seconds()
    attempt.save(update_fields=["ended_at", "check_at", "gpu_seconds"])
    invalidate_spending_for(attempt)
    workload.ran_for += attempt.running_time.total_seconds()
    if not workload.ending:
        advice = "Resume it to run it again, or cancel it if its work is done."
        workload.ending = Outcome.PAUSED
        workload.ending_reason = f"{reason} {advice}"
    workload.save(update_fields=["ran_for", "ending", "ending_reason"])
    if can_transition(workload, Trigger.STOP):
        transition(workload, Trigger.STOP, "Its attempt is no longer running.")
    transition(workload, *next_transition(workload, attempt))


def _restore_notice(made_at: datetime) -> str:
    return f"The portal was restored from a backup of {format_utc(made_at)}."
