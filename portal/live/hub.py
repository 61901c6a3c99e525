"""One task in each web process reads the topics of all waiting requests together, and wakes those that it must.

It polls the database, so it sees every process's changes, and works on SQLite too. It runs only while somebody waits.
"""

import asyncio
import contextvars
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from django.db import OperationalError

from core.tasks.periodic import borrowed_connection
from portal.live.topics import ACCESS, SOURCES, Topic, read_digests
from portal.live.versions import Version

TICK_SECONDS = 0.33
# A site that never rests would keep every open page refreshing. So the pages of one budget get this part of a core,
# once they have spent the burst. The page that has gone longest without a refresh is the first to get one.
BUDGET_SHARE = 0.2
BUDGET_BURST_SECONDS = 5.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Wait:
    versions: Sequence[Version]
    access: str  # the digest of `ACCESS` when the caller's access was checked
    timeout_seconds: float


class _Budget:
    """A token bucket of processor seconds."""

    def __init__(self) -> None:
        self._credit = BUDGET_BURST_SECONDS
        self._filled_at = time.monotonic()

    def spend(self, seconds: float) -> bool:
        now = time.monotonic()
        self._credit = min(BUDGET_BURST_SECONDS, self._credit + BUDGET_SHARE * (now - self._filled_at))
        self._filled_at = now
        if self._credit <= 0:
            return False
        self._credit -= seconds
        return True


class Hub:
    """Only the event loop's thread may call its methods."""

    def __init__(self) -> None:
        self.is_closed = False
        self.waits: dict[Wait, asyncio.Future[list[str]]] = {}
        self._task: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "hub")
        self._budgets: dict[str, _Budget] = defaultdict(_Budget)
        self._read_at: dict[str, float] = {}  # by source

    async def wait(self, wait: Wait) -> list[str]:
        """Returns the versions that are out of date. With none, the caller is to ask again, and be checked again."""
        if self.is_closed:
            return []
        answer = self.waits[wait] = asyncio.get_running_loop().create_future()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        try:
            await asyncio.wait([answer], timeout=wait.timeout_seconds)
            return answer.result() if answer.done() else []
        finally:
            del self.waits[wait]

    def close(self) -> None:
        """Ends every wait, so that none holds up the server's shutdown."""
        self.is_closed = True
        for wait in self.waits:
            self._answer(wait, [])

    async def _run(self) -> None:
        while self.waits:
            began_at = time.monotonic()
            await self._tick()
            # A slow database gets at least as much rest as it has had work.
            took = time.monotonic() - began_at
            await asyncio.sleep(max(TICK_SECONDS - took, min(took, TICK_SECONDS)))

    async def _tick(self) -> None:
        # A wait that begins during the reading is left out. Its version may be newer than what is read.
        waits = list(self.waits)
        try:
            digests = await asyncio.get_running_loop().run_in_executor(self._thread, _read, self._due_topics(waits))
        except Exception as error:
            if not isinstance(error, OperationalError):
                logger.exception("What is watched could not be read.")
            for wait in waits:  # The callers read for themselves, and so learn what is wrong.
                self._answer(wait, [version.text for version in wait.versions])
        else:
            self._wake([wait for wait in waits if wait in self.waits], digests)

    def _due_topics(self, waits: Collection[Wait]) -> set[Topic]:
        topics = {ACCESS}.union(*(version.digests for wait in waits for version in wait.versions))
        now = time.monotonic()
        due_sources = {
            source
            for source in {topic.source for topic in topics}
            if now + TICK_SECONDS / 2 >= self._read_at.get(source, 0) + SOURCES[source].interval_seconds
        }
        self._read_at.update(dict.fromkeys(due_sources, now))
        return {topic for topic in topics if topic.source in due_sources}

    def _wake(self, waits: Collection[Wait], digests: Mapping[Topic, str]) -> None:
        outdated = [(version, wait) for wait in waits for version in wait.versions if version.is_outdated(digests)]
        changed = defaultdict(list)
        for version, wait in sorted(outdated, key=lambda pair: pair[0].expires_at):
            if not version.budget or self._budgets[version.budget].spend(version.cost_seconds):
                changed[wait].append(version.text)
        for wait in waits:
            if wait in changed or digests.get(ACCESS, wait.access) != wait.access:
                self._answer(wait, changed[wait])

    def _answer(self, wait: Wait, changed: list[str]) -> None:
        answer = self.waits.get(wait)
        if answer and not answer.done():
            answer.set_result(changed)


def _read(topics: Collection[Topic]) -> dict[Topic, str]:
    with borrowed_connection():
        return read_digests(topics, is_awaited=True)


HUB = Hub()
