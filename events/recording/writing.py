from collections.abc import Iterable
from typing import Any

from django.db import connection

from core.db.statements import insert_all
from events.models import Event
from workloads.specs.states import State

_IN_WORDS: dict[str, str] = {
    State.AWAITING_APPROVAL: "awaits approval",
    State.REJECTED: "was rejected",
    State.SUCCEEDED: "has succeeded",
    State.FAILED: "has failed",
    State.CANCELLED: "was cancelled",
}


def record(events: Iterable[Event]) -> None:
    assert connection.in_atomic_block, "an event is written in the transaction of its change"
    insert_all(list(events))


def in_words(state: str) -> str:
    return _IN_WORDS.get(state, f"is {state}")


def if_any(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
