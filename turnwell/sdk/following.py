"""Waiting for work, and following its log, through breaks in the connection."""

import codecs
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

from turnwell.errors import TooMany, Unavailable, Unsuccessful
from turnwell.records import Experiment, Workload
from turnwell.sdk.connection import Connection, path_to

PATIENCE = 60  # seconds without an answer, after which the portal counts as unreachable
LONGEST_PAUSE = 1

Work = TypeVar("Work", Workload, Experiment)
T = TypeVar("T")


class Poller:
    """Paces a loop, and lets it ride out a portal that has answered before."""

    def __init__(self) -> None:
        self.heard_at: float | None = None
        self.pause = 0.1

    @contextmanager
    def turn(self) -> Iterator[None]:
        try:
            yield
            self.heard_at = time.monotonic()
        except (Unavailable, TooMany):
            if self.heard_at is None or time.monotonic() - self.heard_at > PATIENCE:
                raise

    def rest(self) -> None:
        time.sleep(self.pause)
        self.pause = min(LONGEST_PAUSE, self.pause * 1.5)


def polled(look: Callable[[], T]) -> Iterator[T]:
    """Each answer, without end."""
    poller = Poller()
    while True:
        with poller.turn():
            yield look()
        poller.rest()


def wait(
    look: Callable[[], Work], timeout: float | timedelta | None, check: bool, on_change: Callable[[Work], None] | None
) -> Work:
    timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    poller, started, seen = Poller(), time.monotonic(), None
    while True:
        subject = None
        with poller.turn():
            subject = look()
        if subject:
            if on_change and seen != (seen := _standing(subject)):
                on_change(subject)
            if subject.has_ended:
                break
        if timeout is not None and time.monotonic() - started >= timeout:
            state = f" It is {subject.state}: {subject.reason}" if subject else ""
            raise TimeoutError(f"It has not ended within {timeout:g} s, and carries on.{state}")
        poller.rest()
    if check and subject.state != "succeeded":
        raise Unsuccessful(f"{type(subject).__name__} {subject.id} is {subject.state}: {subject.reason}", subject)
    return subject


def _standing(subject: Workload | Experiment) -> tuple[object, ...]:
    queue = subject.queue if isinstance(subject, Workload) else None
    return subject.state, subject.reason, queue and (queue.place, queue.of)


class LogReader:
    def __init__(self, portal: Connection, key: str, attempt: int | None, choice: Mapping[str, Any]) -> None:
        """`choice` has the `worker`, and what to `search` for."""
        self.portal, self.key, self.choice = portal, key, choice
        self.attempt, self.stays_on_attempt = attempt, attempt is not None
        self.offset, self.given = "0", 0  # of what follows the offset, where an answer broke off
        self.omitted: str | None = None

    def new(self) -> Iterator[bytes]:
        query = {"attempt": self.attempt, "offset": self.offset, **self.choice}
        with self.portal.open("GET", path_to("workloads", self.key, "logs"), None, query) as response:
            self.attempt, received = int(response.headers["Turnwell-Attempt"]) or None, 0
            omitted = response.headers.get("Turnwell-Omitted-Bytes")
            if omitted != self.omitted:  # the size limit has moved the rest, so a broken answer cannot be resumed
                self.given = 0
            self.omitted = omitted
            for chunk in response.iter_bytes():
                fresh = chunk[max(0, self.given - received) :]
                received += len(chunk)
                self.given = max(self.given, received)
                yield fresh
            self.offset, self.given = response.headers["Turnwell-Next-Offset"], 0

    def follow(self, *, from_start: bool) -> Iterator[bytes | int | Workload]:
        """Gives output, the number of each further attempt as it begins, and the workload when its standing changes."""
        poller, seen = Poller(), None
        while True:
            with poller.turn():
                workload = Workload(self.portal.call("GET", path_to("workloads", self.key)))
                poller.heard_at = poller.heard_at or time.monotonic()
                attempts = len(workload["attempts"])
                from_start = from_start or not attempts
                self.attempt = self.attempt or (1 if from_start else attempts) if attempts else self.attempt
                if not workload.has_ended and seen != (seen := _standing(workload)):
                    yield workload
                yield from self.new() if self.attempt else ()
                while self.attempt and self.attempt < attempts and not self.stays_on_attempt:
                    self.attempt, self.offset = self.attempt + 1, "0"
                    yield self.attempt
                    yield from self.new()
                if workload.has_ended:
                    yield workload
                    return
            poller.rest()


def lines_of(parts: Iterable[bytes | int]) -> Iterator[str]:
    """Without their ends. A new attempt ends a line too."""
    decoder, pending = codecs.getincrementaldecoder("utf-8")("replace"), list[str]()
    for part in parts:
        is_output = isinstance(part, bytes)
        *whole, rest = decoder.decode(part if isinstance(part, bytes) else b"", final=not is_output).split("\n")
        for line in whole:
            yield "".join([*pending, line]).removesuffix("\r")
            pending.clear()
        pending += [rest] if rest else []
        if pending and not is_output:
            yield "".join(pending)
            pending.clear()
    if last := "".join(pending) + decoder.decode(b"", final=True):
        yield last
