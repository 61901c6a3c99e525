"""The only code that changes a workload's state. It keeps the queue and the timeline in step."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db import connection
from django.utils import timezone

from core.db.statements import insert_all, prepared, update_all
from quotas.services.enqueueing import enqueue_scheduling
from turnwell.errors import Conflict
from workloads import signals
from workloads.lifecycle import tracking
from workloads.models import QueueEntry, TimelineEntry, Workload
from workloads.specs.states import FINAL, NEW, TRANSITIONS, State, Trigger

_AWAITING_A_PASS = "Waiting for the scheduler."
_REQUEST_BEFORE = {Trigger.END_PAUSED: Trigger.PAUSE, Trigger.END_CANCELLED: Trigger.CANCEL}


def locked(workload: Workload) -> Workload:
    """Locks the row until the transaction ends, and reads it again."""
    [row] = _locked(workload.pk)
    return row


@prepared
def _locked(key: int) -> Any:
    return Workload.objects.select_for_update(of=["self"]).select_related("project").filter(pk=key)


def can_move(workload: Workload, trigger: Trigger) -> bool:
    return trigger in TRANSITIONS.get(workload.state, {})


def require_move(workload: Workload, trigger: Trigger) -> None:
    if not can_move(workload, trigger):
        raise Conflict(f"Workload {workload.key} cannot be {trigger}: its state is {workload.state}.")


def move(workload: Workload, trigger: Trigger, message: str, actor: str = "") -> None:
    move_all([(workload, trigger, message)], actor)


def move_all(moves: Sequence[tuple[Workload, Trigger, str]], actor: str = "", *, preempting: bool = False) -> None:
    """The workloads must be new, or locked. A message goes on the timeline and becomes the reason."""
    assert connection.in_atomic_block, "a transaction must be open"
    now = timezone.now()
    new = [workload for workload, _, _ in moves if workload.state == NEW]
    saved = [workload for workload, _, _ in moves if workload.state != NEW]
    leaving = [workload.pk for workload in saved if workload.state == State.QUEUED]
    told = [signals.Move(workload, workload.state, trigger, message) for workload, trigger, message in moves]
    for workload, trigger, message in moves:
        require_move(workload, trigger)
        workload.state = TRANSITIONS[workload.state][trigger]
        workload.reason = _AWAITING_A_PASS if workload.state == State.QUEUED else message
        workload.ended_at = now if workload.state in FINAL else None
        workload.pending_change = None if workload.state in FINAL else workload.pending_change
    insert_all(new)
    update_all(saved, ["state", "reason", "ended_at", "pool_id"])
    if ended := [workload.pk for workload in saved if workload.state in FINAL]:
        Workload.objects.filter(pk__in=ended, pending_change__isnull=False).update(pending_change=None)
    insert_all(
        [
            TimelineEntry(
                workload=workload, at=now, kind=trigger, message=_for_timeline(workload, trigger, said), actor=actor
            )
            for workload, trigger, said in moves
        ]
    )

    if leaving:
        # What was kept for it, and its part of the shares, go to others now.
        admitted = {workload.pk: workload.pool_id for workload, trigger, _ in moves if trigger is Trigger.ADMIT}
        enqueue_scheduling(pool_id for key, pool_id in _open_entries(leaving) if admitted.get(key) != pool_id)
        QueueEntry.objects.filter(workload__in=leaving).delete()
    _enqueue([workload for workload, _, _ in moves if workload.state == State.QUEUED], now)
    tracking.changed.send(Workload, workloads=saved)
    signals.moved.send(Workload, moves=told, actor=actor, preempting=preempting)


def queue_again(workload: Workload) -> None:
    """For a locked, queued workload whose pools have changed. It keeps its time in the queue."""
    entries = QueueEntry.objects.filter(workload=workload)
    since = min(entries.values_list("since", flat=True), default=timezone.now())
    entries.delete()
    _enqueue([workload], since)


def _enqueue(workloads: Sequence[Workload], since: datetime) -> None:
    entries = [
        QueueEntry(
            workload=workload,
            pool_id=pool_id,
            position=position,
            is_open=not position,
            leads=not position,
            since=since,
        )
        for workload in workloads
        for position, pool_id in enumerate(workload.pool_ids)
    ]
    insert_all(entries)
    enqueue_scheduling(entry.pool_id for entry in entries if entry.is_open)


def _for_timeline(workload: Workload, trigger: Trigger, message: str) -> str:
    """The timeline already says who asked for a pause or a cancellation, from the time when they did."""
    request = _REQUEST_BEFORE.get(trigger)
    if request and TimelineEntry.objects.filter(workload=workload, kind=request, message=message).exists():
        return f"It has stopped, and is {workload.state}."
    return message


@prepared
def _open_entries(workloads: list[int]) -> Any:
    return QueueEntry.objects.filter(workload__in=workloads, is_open=True).values_list("workload", "pool")


def explain(workload: Workload, reason: str, *, on_timeline: bool = True) -> None:
    """Gives a locked workload a new reason for the state that it is in."""
    if workload.reason != reason:
        workload.reason = reason
        workload.save(update_fields=["reason"])
        if on_timeline:
            TimelineEntry.objects.create(workload=workload, kind="note", message=reason)
