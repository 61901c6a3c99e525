"""Notices a workload that is preempted again and again without progress, and tells its owner what would be safe.

`Workload.unsaved_preemptions` is brought up to date as each attempt ends, so no earlier attempt is ever read.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Max

from workloads import signals
from workloads.backends.agent_setup import CHECKPOINT_DIR_VARIABLE
from workloads.models import Attempt, Checkpoint, Part, TimelineEntry, Workload
from workloads.models.workloads import NoProgress
from workloads.selectors.safe_size import safe_size_for
from workloads.signals import Move
from workloads.specs.states import ACTIVE, FAILURES, PREEMPTIONS, Outcome

MAX_UNSAVED_PREEMPTIONS = 3  # in a row. The owner is told of the last of them.
LONG_ATTEMPT = timedelta(hours=1)  # An attempt this long is taken to have saved, if it had anywhere else to do so.
NO_PROGRESS = "no-progress"  # the kind of the timeline entry


def track_progress(moves: Sequence[Move], **_: object) -> None:
    """Receives `signals.moved`, and looks at each attempt that has ended and leaves its workload unfinished."""
    for move in moves:
        workload = move.workload
        if move.before not in ACTIVE or workload.state in ACTIVE or workload.is_final or workload.is_workspace:
            continue
        attempt = workload.attempts.last()
        if attempt:
            _count_attempt(workload, attempt)


def withdraw_warning_after_save(workload: Workload, **_: object) -> None:
    """Receives `signals.checkpoints_changed`, which is sent with the workload's row locked."""
    attempt = workload.attempts.filter(ended_at=None, workload__no_progress__isnull=False).first()
    if attempt and _has_saved_checkpoint(workload, attempt):
        _reset(workload)


def saved_until(attempt: Attempt) -> datetime | None:
    """The value of that column, for an attempt that has just ended and whose files have been committed."""
    workload = attempt.workload
    if attempt.outcome not in PREEMPTIONS | FAILURES or not attempt.charges_gpus or not attempt.ended_at:
        return None
    saves = Checkpoint.objects.filter(run__key=workload.key).saved_in(attempt.number)
    written_at: datetime | None = saves.aggregate(last=Max("written_at"))["last"]
    if written_at:  # by the node's clock, which may be off
        return min(max(written_at, attempt.admitted_at), attempt.ended_at)
    has_home = workload.is_workspace and attempt.started_at
    return None if has_home or _may_have_saved_elsewhere(workload, attempt) else attempt.admitted_at


def _count_attempt(workload: Workload, attempt: Attempt) -> None:
    """A move, a pause or a failure without a save neither adds to the count nor resets it."""
    is_preempted = attempt.outcome == Outcome.PREEMPTED and not attempt.was_moved
    if not is_preempted and not workload.unsaved_preemptions:
        return
    if _has_saved_checkpoint(workload, attempt) or _may_have_saved_elsewhere(workload, attempt):
        _reset(workload)
    elif is_preempted:
        _count_unsaved_preemption(workload)


def _has_saved_checkpoint(workload: Workload, attempt: Attempt) -> bool:
    return Checkpoint.objects.filter(run__key=workload.key).saved_in(attempt.number).exists()


def _may_have_saved_elsewhere(workload: Workload, attempt: Attempt) -> bool:
    """The portal cannot tell what a program keeps on a volume, in a service that it signs in to, or in its outputs."""
    if attempt.running_time < LONG_ATTEMPT:
        return False
    if workload.has_credentials or any(not mount.read_only for mount in workload.mounts):
        return True
    return Part.objects.filter(run__key=workload.key, state=Part.State.CURRENT, attempt=attempt.number).exists()


def _reset(workload: Workload) -> None:
    workload.unsaved_preemptions = 0
    workload.no_progress = None
    workload.save(update_fields=["unsaved_preemptions", "no_progress"])


def _count_unsaved_preemption(workload: Workload) -> None:
    was_told = workload.no_progress is not None
    workload.unsaved_preemptions += 1
    if workload.unsaved_preemptions >= MAX_UNSAVED_PREEMPTIONS:
        workload.no_progress = _describe(workload)
    workload.save(update_fields=["unsaved_preemptions", "no_progress"])
    if workload.no_progress and not was_told:
        TimelineEntry.objects.create(workload=workload, kind=NO_PROGRESS, message=workload.no_progress["detail"])
        signals.progress_stalled.send(Workload, workload=workload)


def _describe(workload: Workload) -> NoProgress:
    count = workload.unsaved_preemptions
    safe = safe_size_for(workload)
    detail = (
        f"It makes no progress: it was preempted {count:,} times in a row without saving a checkpoint. {safe.advice} "
        f"To keep its work through a preemption, have it save to ${CHECKPOINT_DIR_VARIABLE} early, and on SIGTERM."
    )
    return NoProgress(preemptions=count, safe_workers=safe.workers, safe_gpus=safe.gpus, detail=detail)
