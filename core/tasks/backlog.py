"""Which wake-ups still wait in the broker, so that no second one is sent for the same row.

Each message of a queue gets a number, which is noted for its rows until a worker begins it. A queue is first in,
first out, so its length also says up to which number the messages have left. That clears the note of a lost message.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class QueueState:
    length: int
    sent: int  # the number of the latest message
    numbers: list[int]  # of the messages for the rows that were asked about; 0 where there is none


class Backlog(Protocol):
    def read(self, task: str, row_ids: Sequence[int]) -> QueueState: ...

    def note(self, task: str, row_ids: Sequence[int], number: int) -> None: ...

    def forget(self, task: str, row_ids: Sequence[int]) -> None: ...


def backlog_of(channel: Any, queue: str) -> Backlog:
    """`channel` is kombu's. The demo's broker is in its own memory, and has no Redis client."""
    return _InRedis(channel.client, queue) if hasattr(channel, "client") else _InMemory(channel, queue)


def reserve(backlog: Backlog, task: str, row_ids: Sequence[int]) -> list[int]:
    """Returns the rows for which no message waits. The caller then sends one message for them."""
    state = backlog.read(task, row_ids)
    last_gone = max(0, state.sent - state.length)
    fresh = [row_id for row_id, number in zip(row_ids, state.numbers, strict=True) if number <= last_gone]
    if fresh:
        backlog.note(task, fresh, state.sent + 1)
    return fresh


class _InRedis:
    def __init__(self, client: Any, queue: str) -> None:
        self.client = client
        self.queue = queue
        self.counter = f"{queue}.sent"
        self.notes = f"{queue}.waiting"

    def read(self, task: str, row_ids: Sequence[int]) -> QueueState:
        with self.client.pipeline() as calls:
            calls.llen(self.queue)
            calls.get(self.counter)
            calls.hmget(self.notes, _names(task, row_ids))
            length, sent, numbers = calls.execute(raise_on_error=True)
        return QueueState(length, int(sent or 0), [int(number or 0) for number in numbers])

    def note(self, task: str, row_ids: Sequence[int], number: int) -> None:
        with self.client.pipeline() as calls:
            calls.incr(self.counter)
            calls.hset(self.notes, mapping=dict.fromkeys(_names(task, row_ids), number))
            calls.execute()

    def forget(self, task: str, row_ids: Sequence[int]) -> None:
        self.client.hdel(self.notes, *_names(task, row_ids))


class _InMemory:
    _guard = threading.Lock()
    _sent: Counter[str] = Counter()
    _notes: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def __init__(self, channel: Any, queue: str) -> None:
        self.channel = channel
        self.queue = queue

    def read(self, task: str, row_ids: Sequence[int]) -> QueueState:
        with self._guard:
            length = self.channel.queue_declare(self.queue).message_count
            numbers = [self._notes[self.queue].get(name, 0) for name in _names(task, row_ids)]
            return QueueState(length, self._sent[self.queue], numbers)

    def note(self, task: str, row_ids: Sequence[int], number: int) -> None:
        with self._guard:
            self._sent[self.queue] += 1
            self._notes[self.queue].update(dict.fromkeys(_names(task, row_ids), number))

    def forget(self, task: str, row_ids: Sequence[int]) -> None:
        with self._guard:
            for name in _names(task, row_ids):
                self._notes[self.queue].pop(name, None)


def _names(task: str, row_ids: Sequence[int]) -> list[str]:
    return [f"{task}:{row_id}" for row_id in row_ids]
