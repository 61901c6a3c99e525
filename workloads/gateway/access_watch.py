"""What every open connection shares: it is checked again and again, and it counts as use."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from django.db import OperationalError, connection
from django.utils import timezone

from core.http.problems import DATABASE_UNAVAILABLE
from tenants.auth.callers import normalize_address
from turnwell.errors import Unavailable
from workloads.gateway.tickets import AccessTicket, Target, admit
from workloads.models import Attempt

T = TypeVar("T")
Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

RECHECK_SECONDS = 3
_REMEMBERED_FOR = 2  # seconds. A tool's page asks for a hundred files at once.
_NOTED_EVERY = 10
_MAX_REMEMBERED = 10_000

_admitted: dict[tuple[AccessTicket, str | None], tuple[float, Target]] = {}
_noted: dict[tuple[str, str], float] = {}


async def with_database(function: Callable[..., T], *args: Any) -> T:
    def call() -> T:
        try:
            return function(*args)
        except OperationalError:
            raise Unavailable(DATABASE_UNAVAILABLE) from None
        finally:
            connection.close()

    return await asyncio.to_thread(call)


async def first_of(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Runs them until one ends, and raises what that one did."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


class AccessWatch:
    def __init__(self, held: AccessTicket, scope: Scope) -> None:
        self.held, self.address = held, normalize_address((scope.get("client") or [""])[0])

    async def admit(self) -> Target:
        key, now = (self.held, self.address), time.monotonic()
        if (known := _admitted.get(key)) and now - known[0] < _REMEMBERED_FOR:
            return known[1]
        target = await with_database(admit, self.held, self.address)
        if len(_admitted) > _MAX_REMEMBERED:
            _admitted.clear()
        _admitted[key] = now, target
        return target

    async def watch(self) -> None:
        """Never returns. It raises a `Refusal` when access has ended."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await self.admit()


async def note_use(target: Target, *, is_deliberate: bool) -> None:
    """What is not deliberate may be only an open tab that polls."""
    field, now = "active_at" if is_deliberate else "visited_at", time.monotonic()
    if not target.plan.is_workspace or now - _noted.get((target.plan.key, field), -_NOTED_EVERY) < _NOTED_EVERY:
        return
    if len(_noted) > _MAX_REMEMBERED:
        _noted.clear()
    _noted[target.plan.key, field] = now
    await with_database(lambda: Attempt.objects.filter(pk=target.attempt.pk).update(**{field: timezone.now()}))
