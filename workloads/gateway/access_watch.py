"""What every open connection into a workload needs: its access is checked again and again, and its traffic is use."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from django.db import OperationalError, connection
from django.utils import timezone

from core.http.problems import DATABASE_UNAVAILABLE
from tenants.auth.callers import normalize_address
from turnwell.errors import Unavailable
from workloads.execution.web_tools import Target
from workloads.gateway.tickets import AccessTicket, authorize
from workloads.models import Attempt

T = TypeVar("T")

# The three arguments of an ASGI application.
Scope = dict[str, Any]
Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]

RECHECK_SECONDS = 3
_AUTHORIZATION_CACHE_SECONDS = 2  # A tool's page requests a hundred files at once.
_USE_INTERVAL_SECONDS = 10  # between two writes of a workspace's last use
_MAX_CACHE_ENTRIES = 10_000

_authorized: dict[tuple[AccessTicket, str | None], tuple[float, Target]] = {}  # by ticket and client address
_use_recorded_at: dict[tuple[str, str], float] = {}  # by the attempt's key and the field


async def run_with_database(function: Callable[[], T]) -> T:
    """Runs a function that makes queries in a thread, and returns that thread's connection to the pool afterwards."""

    def call() -> T:
        try:
            return function()
        except OperationalError:
            raise Unavailable(DATABASE_UNAVAILABLE) from None
        finally:
            connection.close()

    return await asyncio.to_thread(call)


async def race(*coroutines: Coroutine[object, object, object]) -> None:
    """Runs the coroutines until one ends, cancels the others, and raises the first one's error if it had one."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    next(task for task in tasks if task in done).result()


class AccessWatch:
    def __init__(self, ticket: AccessTicket, scope: Scope) -> None:
        self.ticket = ticket
        client = scope.get("client")
        self.address = normalize_address(client[0] if client else "")

    async def authorize(self) -> Target:
        key = self.ticket, self.address
        now = time.monotonic()
        if key in _authorized:
            authorized_at, target = _authorized[key]
            if now - authorized_at < _AUTHORIZATION_CACHE_SECONDS:
                return target
        target = await run_with_database(lambda: authorize(self.ticket, self.address))
        if len(_authorized) > _MAX_CACHE_ENTRIES:
            _authorized.clear()
        _authorized[key] = now, target
        return target

    async def watch(self) -> None:
        """Never returns. It raises a `Refusal` once the access has ended."""
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            await self.authorize()


async def record_use(target: Target, *, is_deliberate: bool) -> None:
    """Keeps a workspace from counting as idle. Traffic that is not deliberate may be only an open tab that polls."""
    if not target.plan.is_workspace:
        return
    field = "active_at" if is_deliberate else "visited_at"
    key = target.plan.key, field
    now = time.monotonic()
    if key in _use_recorded_at and now - _use_recorded_at[key] < _USE_INTERVAL_SECONDS:
        return
    if len(_use_recorded_at) > _MAX_CACHE_ENTRIES:
        _use_recorded_at.clear()
    _use_recorded_at[key] = now
    await run_with_database(lambda: Attempt.objects.filter(pk=target.attempt.pk).update(**{field: timezone.now()}))
