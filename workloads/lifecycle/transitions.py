"""The only code that changes a workload's state. It keeps the queue and the timeline in step with the state."""

from collections.abc import Sequence
from datetime import datetime

from django.db import connection
from django.db.models import Max
from django.utils import timezone

from core.db.sql import append_instances, execute_for_each, fetch_rows, insert_instances, placeholders
from quotas.services.enqueueing import Change, record_changes, request_cycles
from turnwell.errors import Conflict
from workloads import signals
from workloads.models import AbandonedWait, QueueEntry, TimelineEntry, Workload
from workloads.models.queue import ReservationKind
from workloads.specs.arrays import ARRAY_TRANSITIONS
from workloads.specs.states import ACTIVE, FINAL, NEW, TRANSITIONS, State, Trigger

JUST_QUEUED = "Waiting for the scheduler."
_STOPPING_TRIGGERS = Trigger.STOP, Trigger.PAUSE, Trigger.CANCEL, Trigger.REVOKE
_STOPPED_MESSAGES: dict[str, str] = {
    State.PAUSED: "It has stopped, and is paused.",
    State.CANCELLED: "It has stopped, and is cancelled.",
    State.REJECTED: "It has stopped, and is rejected.",
    State.FAILED: "It has stopped, and has failed.",
}


def lock_workload(workload: Workload) -> Workload:
    """Locks the row until the transaction ends, and returns a fresh copy of it."""
    return Workload.objects.select_for_update(of=["self"]).select_related("project").get(pk=workload.pk)


def can_transition(workload: Workload, trigger: Trigger) -> bool:
    return trigger in _transitions_from(workload)


def require_transition(workload: Workload, trigger: Trigger) -> None:
    if not can_transition(workload, trigger):
        raise Conflict(f"Workload {workload.key} cannot be {trigger}: its state is {workload.state}.")


def transition(workload: Workload, trigger: Trigger, message: str, actor: str = "") -> None:
    transition_all([(workload, trigger, message)], actor)


def transition_all(
    transitions: Sequence[tuple[Workload, Trigger, str]], actor: str = "", *, preempting: bool = False
) -> None:
    """Applies a trigger to each workload, which must be unsaved or locked.

    The message goes on the workload's timeline, and becomes its reason.
    """
    assert connection.in_atomic_block, "a transaction must be open"
    now = timezone.now()
    moves = [signals.Move(workload, workload.state, trigger, message) for workload, trigger, message in transitions]
    for workload, trigger, message in transitions:
        require_transition(workload, trigger)
        workload.state = _transitions_from(workload)[trigger]
        workload.reason = _queued_reason(workload) if workload.state == State.QUEUED else message
        if workload.state in FINAL:
            workload.ended_at = now
            workload.pending_change = None

    existing = [move.workload for move in moves if move.before != NEW]
    insert_instances([move.workload for move in moves if move.before == NEW])
    _save_states(existing, now)
    append_instances([_timeline_entry(move, now, actor) for move in moves])
    _record_abandoned_waits(moves, now)
    left = _delete_queue_entries([move.workload for move in moves if move.before == State.QUEUED])
    joined = _create_queue_entries([move.workload for move in moves if move.workload.state == State.QUEUED], now)
    _tell_pools(moves, left | joined)
    signals.changed.send(Workload, workloads=existing)
    signals.moved.send(Workload, moves=moves, actor=actor, preempting=preempting)


def join_queue(workloads: Sequence[Workload], message: str) -> None:
    """For locked workloads that read as queued, and were kept out of the queue until now."""
    now = timezone.now()
    for workload in workloads:
        workload.reason = JUST_QUEUED
    _save_states(workloads, now)
    append_instances([TimelineEntry(workload_id=row.pk, at=now, kind="note", message=message) for row in workloads])
    changes = _create_queue_entries(workloads, now)
    record_changes(changes)
    request_cycles(change.pool_id for change in changes)


def unblock(workload: Workload, message: str) -> None:
    """For a locked step whose prerequisites are all met. If it is paused or awaits approval, it stays so."""
    workload.is_blocked = False
    workload.arrived_after = Workload.objects.aggregate(newest=Max("pk"))["newest"]
    workload.save(update_fields=["is_blocked", "arrived_after"])
    if workload.state == State.QUEUED:
        join_queue([workload], message)
    else:
        add_timeline_note(workload, message)


def rebuild_queue_entries(workload: Workload) -> None:
    """For a locked, queued workload whose pools have changed. It keeps the time that it has waited."""
    entries = QueueEntry.objects.filter(workload=workload)
    since = min(entries.values_list("since", flat=True), default=timezone.now())
    changes = _delete_queue_entries([workload]) | _create_queue_entries([workload], since)
    record_changes(changes)
    request_cycles(change.pool_id for change in changes)


def nominate_moved_workload(workload: Workload, pool_id: int, nodes: list[str], gpu_index: int | None) -> None:
    """Passes the room that was kept for a moved workload on to its new queue entry, in the transaction that made it."""
    entry = QueueEntry.objects.filter(workload=workload, pool=pool_id)
    entry.update(is_open=True, reservation_kind=ReservationKind.CLAIM, nodes=nodes, gpu_index=gpu_index)


def set_reason(workload: Workload, reason: str, *, on_timeline: bool = True) -> None:
    """Gives a locked workload a new reason for the state that it is in."""
    if workload.reason == reason:
        return
    workload.reason = reason
    workload.save(update_fields=["reason"])
    if on_timeline:
        add_timeline_note(workload, reason)


def add_timeline_note(workload: Workload, message: str) -> None:
    TimelineEntry.objects.create(workload=workload, kind="note", message=message)


def _transitions_from(workload: Workload) -> dict[Trigger, State]:
    return (ARRAY_TRANSITIONS if workload.is_array else TRANSITIONS).get(workload.state, {})


def _queued_reason(workload: Workload) -> str:
    return workload.blocked_reason if workload.is_blocked else JUST_QUEUED


def _save_states(workloads: Sequence[Workload], now: datetime) -> None:
    """This is SQL because every admission runs it, and `bulk_update` builds an expression for each row and column."""
    execute_for_each(
        f"UPDATE {Workload._meta.db_table} SET state = %s, reason = %s, pool_id = %s WHERE id = %s",
        [(str(workload.state), workload.reason, workload.pool_id, workload.pk) for workload in workloads],
    )
    ended = [workload.pk for workload in workloads if workload.state in FINAL]
    if ended:
        Workload.objects.filter(pk__in=ended).update(ended_at=now, pending_change=None)


def _timeline_entry(move: signals.Move, now: datetime, actor: str) -> TimelineEntry:
    has_stopped = move.before == State.STOPPING and move.workload.state != State.STOPPING
    message = _without_repeated_cause(move) if has_stopped else move.message
    return TimelineEntry(workload_id=move.workload.pk, at=now, kind=move.trigger, message=message, actor=actor)


def _without_repeated_cause(move: signals.Move) -> str:
    """The timeline got the cause when the workload began to stop, so the end of the stop adds only what is new."""
    causes = move.workload.events.filter(kind__in=_STOPPING_TRIGGERS).order_by("-pk").values_list("message", flat=True)
    for cause in causes[: len(_STOPPING_TRIGGERS)]:
        if move.message.startswith(cause):
            return _STOPPED_MESSAGES.get(move.workload.state, "It has stopped.") + move.message.removeprefix(cause)
    return move.message


def _create_queue_entries(workloads: Sequence[Workload], since: datetime) -> set[Change]:
    """A workload gets an entry in each of its pools. Only the entry in its first choice is open at the start."""
    entries = [
        QueueEntry(
            workload_id=workload.pk,
            pool_id=pool_id,
            position=position,
            is_open=position == 0,
            leads=position == 0,
            since=since,
        )
        for workload in workloads
        if not (workload.is_array or workload.awaits_slot or workload.is_blocked)
        for position, pool_id in enumerate(workload.pool_ids)
    ]
    append_instances(entries)
    return {Change(entry.pool_id, entry.workload_id) for entry in entries if entry.is_open}


def _record_abandoned_waits(moves: Sequence[signals.Move], now: datetime) -> None:
    """An attempt records the wait that it ends. Any other wait would be gone with its queue entries."""
    workloads = {
        move.workload.pk: move.workload
        for move in moves
        if move.before == State.QUEUED and move.trigger is not Trigger.ADMIT and move.workload.counted_gpus
    }
    if not workloads:
        return
    entries = QueueEntry.objects.leading().filter(workload__in=workloads)
    AbandonedWait.objects.bulk_create(
        AbandonedWait(
            workload_id=workload_id,
            project_id=workloads[workload_id].project_id,
            requester_id=workloads[workload_id].requester_id,
            path=path,
            pool_id=pool_id,
            gpus=workloads[workload_id].counted_usage,
            since=since,
            until=now,
        )
        for workload_id, pool_id, path, since in entries.values_list(
            "workload", "pool", "workload__project__path", "since"
        )
    )


def _delete_queue_entries(workloads: Sequence[Workload]) -> set[Change]:
    if not workloads:
        return set()
    deleted = fetch_rows(
        f"DELETE FROM {QueueEntry._meta.db_table} WHERE workload_id IN ({placeholders(workloads)}) "
        "RETURNING pool_id, workload_id, is_open",
        *(workload.pk for workload in workloads),
    )
    return {Change(pool_id, workload_id) for pool_id, workload_id, is_open in deleted if is_open}


def _tell_pools(moves: Sequence[signals.Move], queue_changes: set[Change]) -> None:
    """A pool whose queue has changed is scheduled again, unless its own cycle has admitted the workload.

    A change to an attempt is only recorded. The reconciler asks for a cycle when the attempt has ended.
    """
    moves = [move for move in moves if not move.workload.is_array]
    with_attempts = [move for move in moves if move.before in ACTIVE or move.workload.state in ACTIVE]
    record_changes(queue_changes | {Change(move.workload.pool_id, move.workload.pk) for move in with_attempts})
    admissions = {Change(move.workload.pool_id, move.workload.pk) for move in moves if move.trigger is Trigger.ADMIT}
    request_cycles(change.pool_id for change in queue_changes - admissions)
