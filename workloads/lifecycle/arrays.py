"""Keeps an array and its tasks in step.

An array is a workload that never runs itself. What people do to it, such as approving or cancelling it, is passed on to
its tasks in the same transaction. What its tasks do reaches it later, through `reconcile_array`, because an array's row
is locked before those of its tasks.

A task that `awaits_slot` is held: it has no `QueueEntry`, so no scheduling cycle reads it. Held tasks change
state together, in one statement, and get no events or timeline entries for that.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from quotas.rules.policies import Policy
from quotas.services.enqueueing import enqueue_scheduling
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.quantities import format_count
from workloads.lifecycle.enqueueing import enqueue_array
from workloads.lifecycle.stopping import announce_stop, lock_released_tasks, stop_tasks
from workloads.lifecycle.transitions import join_queue, set_reason, transition
from workloads.models import Workload, WorkloadGroup
from workloads.models.relations import copy_relations
from workloads.models.storage_totals import reason_to_wait
from workloads.signals import Move
from workloads.specs.states import ACTIVE, FINAL, NEW, Outcome, State, Trigger

# An array has at most this many tasks in the queue, whatever its cap. Others take their place as they start.
MAX_QUEUED_TASKS = 200

_STOPS: dict[Trigger, tuple[Outcome, State]] = {
    Trigger.CANCEL: (Outcome.CANCELLED, State.CANCELLED),
    Trigger.REVOKE: (Outcome.REVOKED, State.REJECTED),
    Trigger.REJECT: (Outcome.REVOKED, State.REJECTED),
    Trigger.PAUSE: (Outcome.PAUSED, State.PAUSED),
}
_END_OF_STOP: dict[str, Trigger] = {
    Outcome.CANCELLED: Trigger.END_CANCELLED,
    Outcome.REVOKED: Trigger.END_REVOKED,
    Outcome.PAUSED: Trigger.END_PAUSED,
}


class TaskCounts(NamedTuple):
    by_state: Counter[str]
    held: int  # those of the queued that await a slot

    @property
    def active(self) -> int:
        return sum(self.by_state[state] for state in ACTIVE)

    @property
    def in_queue(self) -> int:
        return self.by_state[State.QUEUED] - self.held

    @property
    def have_ended(self) -> bool:
        return self.by_state.keys() <= FINAL


def count_tasks(array: Workload) -> TaskCounts:
    """One statement, so that a task which changes its state meanwhile is counted once."""
    by_state = Counter[str]()
    held = 0
    for state, awaits_slot, count in array.tasks.values_list("state", "awaits_slot").annotate(Count("pk")):
        by_state[state] += count
        if awaits_slot and state == State.QUEUED:
            held = count
    return TaskCounts(by_state, held)


def describe_counts(by_state: Mapping[str, int]) -> str:
    """Such as "10 tasks: 2 running, 8 succeeded."."""
    parts = [f"{by_state[state]:,} {state.label.lower()}" for state in State if by_state.get(state)]
    return f"{format_count(sum(by_state.values()), 'task')}: {', '.join(parts)}."


def held_reason(array: Workload) -> str:
    if array.state == State.AWAITING_APPROVAL:
        return f"Waiting for the approval of its array, {array.key}."
    assert array.group
    cap = array.group.max_running
    return f"Waiting for its turn in array {array.key}" + (f", which runs at most {cap:,} at once." if cap else ".")


def follow_moves(moves: Sequence[Move], actor: str, **_: object) -> None:
    """Receives `signals.moved`."""
    for key in {move.workload.array_key for move in moves if move.workload.is_task}:
        assert key
        enqueue_array(key)
    for move in moves:
        if move.workload.is_array and move.before != NEW:
            _pass_on(move, actor)


@transaction.atomic
def reconcile_array(array_id: int) -> None:
    """Fills the array's free slots, and gives it the state that its tasks add up to."""
    arrays = Workload.objects.select_for_update(of=["self"]).select_related("project", "requester", "group")
    array = arrays.filter(pk=array_id, is_array=True, ended_at=None).first()
    if not array:
        return
    counts = release_tasks(array)
    trigger = _next_trigger(array, counts)
    if not trigger:
        return
    message = describe_counts(counts.by_state)
    if trigger in _END_OF_STOP.values() and array.ending:
        message = f"{array.ending_reason} {message}"
    elif trigger is Trigger.FAIL:
        message += _example_reason(array, state=State.FAILED)
    is_paused_unasked = trigger is Trigger.END_PAUSED and not array.ending
    transition(array, trigger, message)
    if is_paused_unasked:  # as when its tasks' GPUs were idle, of which a task tells nobody
        announce_stop(Principal.system(), array, message + _example_reason(array, state=State.PAUSED))


def release_tasks(array: Workload) -> TaskCounts:
    """Lets a locked array's held tasks into the queue, lowest index first, as far as its cap and storage allow."""
    assert array.group
    counts = count_tasks(array)
    is_going = array.state in (State.QUEUED, State.RUNNING) and not array.is_blocked
    free_slots = array.group.parallelism - counts.active - counts.in_queue
    wanted = min(counts.held, free_slots, MAX_QUEUED_TASKS - counts.in_queue) if is_going else 0
    lack_of_room = reason_to_wait(Policy.for_scope(array.project).scopes, "tasks") if wanted > 0 else ""
    if wanted > 0 and not lack_of_room:
        _release(array, wanted)
        counts = count_tasks(array)
    if array.group.counts != counts.by_state:
        array.group.counts = dict(counts.by_state)
        WorkloadGroup.objects.filter(pk=array.key).update(counts=array.group.counts)
    if is_going:
        why_waiting = _example_reason(array, state=State.QUEUED, awaits_slot=False) if counts.in_queue else ""
        set_reason(array, f"{describe_counts(counts.by_state)}{why_waiting} {lack_of_room}".rstrip(), on_timeline=False)
    return counts


def cancel_held_tasks(array: Workload, message: str) -> None:
    """For a locked array that can start nothing more. What has started is left to run."""
    enqueue_array(array.key)
    held = array.tasks.filter(awaits_slot=True, ended_at=None)
    held.update(state=State.CANCELLED, reason=message, ended_at=timezone.now())


def update_tasks(array: Workload, **values: Any) -> list[Workload]:
    """Passes a change to a locked array on to its unfinished tasks. Returns the released ones, as they were."""
    released = lock_released_tasks(array)
    array.tasks.filter(ended_at=None).update(**values)
    enqueue_scheduling({pool_id for task in released for pool_id in (task.pool_id, *array.pool_ids)})
    return released


def _pass_on(move: Move, actor: str) -> None:
    array = move.workload
    if move.trigger in _STOPS:
        outcome, state = _STOPS[move.trigger]
        stop_tasks(lock_released_tasks(array), move.trigger, outcome, move.message, actor)
        held = array.tasks.filter(awaits_slot=True, ended_at=None)
        held.update(state=state, reason=move.message, ended_at=timezone.now() if state in FINAL else None)
    elif move.trigger in (Trigger.APPROVE, Trigger.RESUME):
        lock_released_tasks(array)
        # A task of which the cluster has an unknown Job stays paused, or it might run twice.
        waiting = array.tasks.filter(state=move.before, unknown_jobs=None)
        waiting.update(state=State.QUEUED, awaits_slot=True, reason=held_reason(array), ending="", ending_reason="")
    else:
        return
    release_tasks(array)
    enqueue_array(array.key)


def _release(array: Workload, count: int) -> None:
    if not Principal.of(array.requester).can(Permission.SUBMIT, array.project):
        message = f"Cancelled: {array.requester.name} may no longer submit to project {array.project.name}."
        cancel_held_tasks(array, message)
        announce_stop(Principal.system(), array, message)
        return
    held = array.tasks.filter(awaits_slot=True, state=State.QUEUED)
    ids = list(held.order_by("array_index").values_list("pk", flat=True)[:count])
    tasks = list(held.filter(pk__in=ids).select_for_update().order_by("pk"))
    copy_relations(array, tasks)
    for task in tasks:
        task.awaits_slot = False
    Workload.objects.filter(pk__in=[task.pk for task in tasks]).update(
        awaits_slot=False, arrived_after=array.arrived_after
    )
    join_queue(tasks, f"Its turn has come in array {array.key}.")


def _next_trigger(array: Workload, counts: TaskCounts) -> Trigger | None:
    by_state = counts.by_state
    if array.state not in (State.QUEUED, *ACTIVE):
        return None
    if counts.active:
        return Trigger.START if array.state == State.QUEUED else None
    if array.is_ending_for_good or (array.ending and not counts.have_ended):
        return _END_OF_STOP[array.ending]
    if not counts.have_ended:
        return None if by_state[State.QUEUED] else Trigger.END_PAUSED
    if by_state[State.FAILED]:
        return Trigger.FAIL
    return Trigger.SUCCEED if by_state.keys() == {State.SUCCEEDED} else Trigger.END_CANCELLED


def _example_reason(array: Workload, **conditions: object) -> str:
    """The reason of the first task that meets the conditions, as a further sentence."""
    first = array.tasks.filter(**conditions).order_by("array_index").values_list("array_index", "reason").first()
    return f" Task {first[0]}: {first[1]}" if first else ""
