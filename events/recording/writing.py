"""What all recorders share: the insert, and the wording of states."""

from collections.abc import Iterable
from datetime import datetime

from django.db import connection, transaction

from core.db.sql import append_instances
from events.models import Event
from events.notifying.approvals import mark_decided_as_read
from events.specs import event_types
from workloads.specs.states import State

_STATE_PHRASES: dict[str, str] = {
    State.AWAITING_APPROVAL: "awaits approval",
    State.REJECTED: "was rejected",
    State.SUCCEEDED: "has succeeded",
    State.FAILED: "has failed",
    State.CANCELLED: "was cancelled",
}


def record_events(events: Iterable[Event]) -> None:
    assert connection.in_atomic_block, "an event is written in the transaction of its change"
    events = list(events)
    append_instances(events)
    decided_in = {event.scope_id for event in events if event.type == event_types.APPROVAL_DECIDED}
    if decided_in:  # at once, so that the approver's next page does not count it as unread
        transaction.on_commit(lambda: mark_decided_as_read(decided_in), robust=True)


def state_phrase(state: str) -> str:
    """Completes a sentence that starts with "Workload train"."""
    return _STATE_PHRASES.get(state, f"is {state}")


def format_timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def non_empty(**fields: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}
