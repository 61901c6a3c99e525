"""Tracks which messages still wait in the broker, so that no second message is enqueued for the same task and row.

Each message of a queue gets a sequence number, which is recorded for its rows until a worker starts it. A queue is
first in, first out, so its length tells up to which number the messages have left. The record of a lost message
therefore expires by itself.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from redis import Redis


@dataclass(frozen=True)
class QueueState:
    length: int
    latest_number: int
    row_numbers: list[int]  # For each row that was asked about, its message's number, or 0 if it has no message.


class Backlog(Protocol):
    def read(self, task: str, row_ids: Sequence[int]) -> QueueState: ...

    def add(self, task: str, row_ids: Sequence[int], number: int) -> None: ...

    def remove(self, task: str, row_ids: Sequence[int]) -> None: ...


def backlog_of(channel: Any, queue: str) -> Backlog:
    """`channel` is a kombu channel. The demo's broker is in memory, so its channel has no Redis client."""
    if hasattr(channel, "client"):
        return _RedisBacklog(channel.client, queue)
    return _MemoryBacklog(channel, queue)


def reserve(backlog: Backlog, task: str, row_ids: Sequence[int]) -> list[int]:
    """Returns the rows for which no message waits. The caller must then enqueue one message for them all."""
    state = backlog.read(task, row_ids)
    last_consumed = max(0, state.latest_number - state.length)
    reserved = [row_id for row_id, number in zip(row_ids, state.row_numbers, strict=True) if number <= last_consumed]
    if reserved:
        backlog.add(task, reserved, state.latest_number + 1)
    return reserved


class _RedisBacklog:
    def __init__(self, client: Redis, queue: str) -> None:
        self.client = client
        self.queue = queue
        self.counter_key = f"{queue}.sent"
        self.waiting_key = f"{queue}.waiting"

    def read(self, task: str, row_ids: Sequence[int]) -> QueueState:
        with self.client.pipeline() as pipeline:
            pipeline.llen(self.queue)
            pipeline.get(self.counter_key)
            pipeline.hmget(self.waiting_key, _fields(task, row_ids))
            length, latest_number, row_numbers = pipeline.execute(raise_on_error=True)
        return QueueState(length, int(latest_number or 0), [int(number or 0) for number in row_numbers])

    def add(self, task: str, row_ids: Sequence[int], number: int) -> None:
        with self.client.pipeline() as pipeline:
            pipeline.incr(self.counter_key)
            pipeline.hset(self.waiting_key, mapping=dict.fromkeys(_fields(task, row_ids), number))
            pipeline.execute()

    def remove(self, task: str, row_ids: Sequence[int]) -> None:
        self.client.hdel(self.waiting_key, *_fields(task, row_ids))


class _MemoryBacklog:
    _mutex = threading.Lock()
    _latest_numbers: Counter[str] = Counter()  # by queue
    _waiting: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by queue

    def __init__(self, channel: Any, queue: str) -> None:
        self.channel = channel
        self.queue = queue

    def read(self, task: str, row_ids: Sequence[int]) -> QueueState:
        with self._mutex:
            length = self.channel.queue_declare(self.queue).message_count
            row_numbers = [self._waiting[self.queue].get(field, 0) for field in _fields(task, row_ids)]
            return QueueState(length, self._latest_numbers[self.queue], row_numbers)

    def add(self, task: str, row_ids: Sequence[int], number: int) -> None:
        with self._mutex:
            self._latest_numbers[self.queue] += 1
            self._waiting[self.queue].update(dict.fromkeys(_fields(task, row_ids), number))

    def remove(self, task: str, row_ids: Sequence[int]) -> None:
        with self._mutex:
            for field in _fields(task, row_ids):
                self._waiting[self.queue].pop(field, None)


def _fields(task: str, row_ids: Sequence[int]) -> list[str]:
    return [f"{task}:{row_id}" for row_id in row_ids]
