"""What all recorders share: the insert, and the wording of states."""

from collections.abc import Iterable
from datetime import datetime

from django.db import connection

from core.db.sql import append_instances
from events.models import Event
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
    append_instances(list(events))


def state_phrase(state: str) -> str:
    """Completes a sentence that starts with "Workload train"."""
    return _STATE_PHRASES.get(state, f"is {state}")


def format_timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def non_empty(**fields: str) -> dict[str, str]:
    return {name: value for name, value in fields.items() if value}
