from collections.abc import Iterator, Sequence
from typing import Any

from django.dispatch import receiver

from events.models import Event
from events.recording.writing import if_any, in_words, record
from events.specs import event_types
from workloads import signals
from workloads.models import Workload
from workloads.signals import Move
from workloads.specs.states import State, Trigger

_PLAIN = State.AWAITING_APPROVAL, State.STARTING, State.RUNNING  # their messages name the state


@receiver(signals.moved)
def on_moves(moves: Sequence[Move], actor: str, preempting: bool, **_: Any) -> None:
    record(event for move in moves for event in _events_of(move, actor, preempting))


@receiver(signals.asked_again)
def on_asking_again(workload: Workload, message: str, actor: str, **_: Any) -> None:
    record([_approval(workload, "", message, actor, is_change=workload.pending_change is not None)])


@receiver(signals.change_decided)
def on_change_decided(workload: Workload, decision: str, message: str, actor: str, **_: Any) -> None:
    record([_approval(workload, decision, message, actor, is_change=True)])


@receiver(signals.storage_troubled)
def on_storage_trouble(workload: Workload, message: str, is_sitewide: bool, **_: Any) -> None:
    record(
        [about(workload, event_types.STORAGE_PROBLEM, f"Workload {workload.name}: {message}", is_sitewide=is_sitewide)]
    )


def about(workload: Workload, type_: str, detail: str, **more: Any) -> Event:
    """It uses only the workload's own columns."""
    experiment = workload.trial["experiment"] if workload.trial else ""
    data = {"id": workload.key, "name": workload.name, "state": workload.state, "reason": workload.reason}
    data |= {"detail": detail, "kind": workload.kind, **if_any(experiment=experiment)}
    return Event(
        type=type_,
        scope_id=workload.project_id,
        requester_id=workload.requester_id,
        workload=workload.key,
        experiment=experiment,
        page=workload.url,
        data=data | {"gpus": workload.total_gpus, **more},
    )


def _events_of(move: Move, actor: str, preempting: bool) -> Iterator[Event]:
    workload = move.workload
    if decision := _decision_in(move, actor):
        yield _approval(workload, decision, move.message, actor)
    if workload.state != move.before:
        type_ = event_types.PREEMPTED if preempting else f"workload.{workload.state}"
        how = " is preempted." if preempting else ":" if workload.state in _PLAIN else f" {in_words(workload.state)}."
        how = ":" if decision == "expired" else how
        detail = f"Workload {workload.name}{how} {move.message}"
        yield about(workload, type_, detail, **if_any(previous_state=move.before, actor=actor))
    if move.trigger is Trigger.REQUEST:
        yield _approval(workload, "", f"{actor} asks for approval, since {workload.approval_reason}.", actor)


def _decision_in(move: Move, actor: str) -> str:
    if move.trigger is Trigger.REJECT and not actor:
        return "expired"
    if move.trigger is Trigger.CANCEL and move.before == State.AWAITING_APPROVAL:
        return "withdrawn"
    return move.trigger.value if move.trigger in (Trigger.APPROVE, Trigger.REJECT, Trigger.REVOKE) else ""


def _approval(workload: Workload, decision: str, message: str, actor: str, *, is_change: bool = False) -> Event:
    """Without a decision, one is wanted. The first trial asks for its whole experiment."""
    subject = "change" if is_change else "experiment" if workload.trial else "workload"
    type_ = event_types.APPROVAL_DECIDED if decision else event_types.APPROVAL_WANTED
    event = about(workload, type_, "", subject=subject, reason=message, **if_any(decision=decision, actor=actor))
    if subject == "experiment":
        event.page = f"/experiments/{event.experiment}/"
        event.data |= {"id": event.experiment, "name": workload.name.rpartition(" #")[0]}
        del event.data["kind"], event.data["gpus"]
    noun = "Experiment" if subject == "experiment" else "Workload"
    event.data["detail"] = f"{noun} {event.data['name']}: {message}"
    return event
