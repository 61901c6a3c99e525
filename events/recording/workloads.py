"""Records a workload's changes of state, its approvals, its storage problems and its lack of progress."""

from collections.abc import Iterator, Sequence

from django.dispatch import receiver
from django.urls import reverse

from core.db import locks
from events.models import Event
from events.recording.writing import non_empty, record_events, state_phrase
from events.specs import event_types
from workloads import signals
from workloads.models import Attempt, Workload
from workloads.models.attempts import WAS_MOVED
from workloads.models.relations import prefetch_labels
from workloads.signals import Move
from workloads.specs.states import State, Trigger

# The message of a move to one of these states names the state already.
_SELF_DESCRIBING_STATES = State.AWAITING_APPROVAL, State.STARTING, State.RUNNING


@receiver(signals.moved)
def on_workloads_moved(moves: Sequence[Move], actor: str, preempting: bool, **_: object) -> None:
    prefetch_labels([move.workload for move in moves])
    if preempting:
        record_events(_preemption_events(moves))
    else:
        record_events(event for move in moves for event in _move_events(move, actor))


@receiver(signals.progress_stalled)
def on_progress_stalled(workload: Workload, **_: object) -> None:
    size = dict(workload.no_progress or {})
    detail = f"Workload {workload.name}: {size.pop('detail')}"
    event = workload_event(workload, event_types.NO_PROGRESS, detail, **size)
    if workload.group_id:
        locks.lock(f"no progress:{workload.group_id}")  # or trials that end together would not see each other
        siblings = Workload.objects.filter(group=workload.group_id).exclude(pk=workload.pk)
        event.data["is_repeat"] = siblings.filter(no_progress__isnull=False).exists()
    record_events([event])


@receiver(signals.stopped_by_other)
def on_stopped_by_other(workload: Workload, message: str, actor: str, **_: object) -> None:
    detail = f"Workload {workload.name}: {message}"
    event_type = event_types.WORKLOAD_STOPPED_BY_OTHER
    record_events([workload_event(workload, event_type, detail, reason=message, **non_empty(actor=actor))])


@receiver(signals.asked_again)
def on_approval_requested_again(workload: Workload, message: str, actor: str, **_: object) -> None:
    is_change = workload.pending_change is not None
    record_events([_approval_event(workload, message, actor=actor, is_change=is_change)])


@receiver(signals.change_decided)
def on_change_decided(workload: Workload, decision: str, message: str, actor: str, **_: object) -> None:
    record_events([_approval_event(workload, message, actor=actor, decision=decision, is_change=True)])


@receiver(signals.storage_troubled)
def on_storage_error(workload: Workload, message: str, is_sitewide: bool, **_: object) -> None:
    detail = f"Workload {workload.name}: {message}"
    event = workload_event(workload, event_types.STORAGE_PROBLEM, detail, is_sitewide=is_sitewide)
    if workload.is_task:
        siblings = Workload.objects.filter(group=workload.group_id).exclude(pk=workload.pk)
        event.data["is_repeat"] = siblings.exclude(storage_problem="").exists()
    record_events([event])


def workload_event(workload: Workload, event_type: str, detail: str, **extra_data: object) -> Event:
    """Reads only the workload's own columns and its labels, so that a bulk change makes no query per workload."""
    experiment_key = workload.experiment_key or ""
    return Event(
        type=event_type,
        scope_id=workload.project_id,
        requester_id=workload.requester_id,
        workload=workload.key,
        experiment=experiment_key,
        page=workload.url,
        data={
            "id": workload.key,
            "name": workload.name,
            "state": workload.state,
            "reason": workload.reason,
            "detail": detail,
            "kind": workload.kind,
            **non_empty(experiment=experiment_key, array=workload.array_key or ""),
            **({"array_index": workload.array_index} if workload.is_task else {}),
            "gpus": workload.total_gpus,
            **({"labels": workload.labels} if workload.label_set_id else {}),
            **({"no_progress": True} if workload.current_no_progress else {}),
            **extra_data,
        },
    )


def _preemption_events(moves: Sequence[Move]) -> Iterator[Event]:
    """These take the place of `workload.stopping`."""
    moving = Attempt.objects.filter(WAS_MOVED, workload__in=[move.workload for move in moves], ended_at=None)
    destinations = dict(moving.values_list("workload", "moves_to"))
    for workload, before, _, message in moves:
        if workload.pk in destinations:
            nodes = destinations[workload.pk]
            detail = f"Workload {workload.name} is being moved. {message}"
            yield workload_event(workload, event_types.MOVED, detail, previous_state=before, moved_to=nodes)
        else:
            detail = f"Workload {workload.name} is preempted. {message}"
            yield workload_event(workload, event_types.PREEMPTED, detail, previous_state=before)


def _move_events(move: Move, actor: str) -> Iterator[Event]:
    workload = move.workload
    decision = _approval_decision(move, actor)
    if decision:
        yield _approval_event(workload, move.message, actor=actor, decision=decision)
    if workload.state != move.before:
        event_type = f"workload.{workload.state}"
        detail = f"{_move_headline(workload, decision)} {move.message}"
        yield workload_event(workload, event_type, detail, **non_empty(previous_state=move.before, actor=actor))
    if move.trigger is Trigger.REQUEST:
        yield _approval_event(workload, f"{actor} asks for approval, since {workload.approval_reason}.", actor=actor)


def _move_headline(workload: Workload, decision: str) -> str:
    if decision == "expired":
        return f"Workload {workload.name}:"
    if workload.state in _SELF_DESCRIBING_STATES:
        return f"Workload {workload.name}:"
    return f"Workload {workload.name} {state_phrase(workload.state)}."


def _approval_decision(move: Move, actor: str) -> str:
    """How the move decides a request for approval, or "" if it decides none."""
    if move.workload.is_task:
        return ""
    if move.trigger is Trigger.REJECT and not actor:
        return "expired"
    if move.trigger is Trigger.CANCEL and move.before == State.AWAITING_APPROVAL:
        return "withdrawn"
    return move.trigger.value if move.trigger in (Trigger.APPROVE, Trigger.REJECT, Trigger.REVOKE) else ""


def _approval_event(
    workload: Workload, message: str, *, actor: str, decision: str = "", is_change: bool = False
) -> Event:
    """Without a decision, the event says that one is wanted."""
    event = workload_event(
        workload,
        event_types.APPROVAL_DECIDED if decision else event_types.APPROVAL_WANTED,
        f"Workload {workload.name}: {message}",
        subject="change" if is_change else "workload",
        reason=message,
        **non_empty(decision=decision, actor=actor),
    )
    if event.experiment and not is_change:
        # The first trial carries the approval of its whole experiment. A trial is named "EXPERIMENT #NUMBER".
        name = workload.name.rpartition(" #")[0]
        event.page = reverse("experiment", args=[event.experiment])
        event.data.update(subject="experiment", id=event.experiment, name=name, detail=f"Experiment {name}: {message}")
        del event.data["kind"], event.data["gpus"]
    return event
