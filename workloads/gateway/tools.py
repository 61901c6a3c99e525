"""HTTP to a workspace's web tool, over connections that its backend makes."""

import asyncio
import json
import re
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import httpcore
from django.utils import timezone
from django.utils.crypto import salted_hmac

from workloads.backends.protocol import BackendError
from workloads.gateway.tickets import Target
from workloads.models import Attempt

Headers = list[tuple[bytes, bytes]]

FAILURES = BackendError, OSError, httpcore.NetworkError, httpcore.ProtocolError
PROBE_SECONDS = 10
_MAX_ANSWER = 2**20

_dialled: ContextVar[Target] = ContextVar("dialled")


def tool_token(attempt: Attempt) -> str:
    """Jupyter asks for it, so that nothing but the portal gets in even where no NetworkPolicy is enforced."""
    workload = attempt.workload
    own = re.search(r"--\w+\.token[= ]([\w.-]+)", " ".join(workload.words), re.ASCII)
    token = own[1] if own else workload.env.get("JUPYTER_TOKEN", "")
    if re.fullmatch("[!-~]+", token):  # the workload has chosen its own, and that wins
        return token
    return salted_hmac("turnwell.tool", attempt.key, algorithm="sha256").hexdigest()


class Tools:
    """Keeps connections for a while. It belongs to one event loop."""

    def __init__(self) -> None:
        self.pool = httpcore.AsyncConnectionPool(
            max_connections=None, max_keepalive_connections=200, keepalive_expiry=30, network_backend=_Dialler()
        )

    async def ask(
        self, target: Target, method: str, path: bytes, headers: Headers, body: AsyncIterable[bytes] | None = None
    ) -> httpcore.Response:
        """The response must be closed."""
        _dialled.set(target)
        # The pool keeps connections apart by host, which here is the attempt.
        url = httpcore.URL(scheme="http", host=target.plan.key, port=target.plan.port, target=path)
        return await self.pool.handle_async_request(httpcore.Request(method, url, headers=headers, content=body))


def jupyter_activity(attempt: Attempt) -> datetime | None:
    """When a kernel or a terminal last did anything. None if the tool does not answer as Jupyter does."""
    with suppress(*FAILURES, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        kernels, terminals = asyncio.run(_ask_jupyter(Target.of(attempt)))
        if any(kernel["execution_state"] == "busy" for kernel in kernels):
            return timezone.now()
        stamps = [datetime.fromisoformat(each["last_activity"]) for each in kernels + terminals]
        return min(timezone.now(), max(stamps, default=attempt.admitted_at))
    return None


async def _ask_jupyter(target: Target) -> tuple[Any, Any]:
    tools = Tools()
    headers = [(b"host", b"localhost"), (b"authorization", f"token {tool_token(target.attempt)}".encode())]

    async def listed(what: bytes) -> Any:
        response, body = await tools.ask(target, "GET", b"/api/" + what, headers), b""
        async for piece in response.aiter_stream():
            if len(body := body + piece) > _MAX_ANSWER:
                raise ValueError
        await response.aclose()
        return json.loads(body) if response.status == 200 else None

    async with asyncio.timeout(PROBE_SECONDS), tools.pool:
        return await listed(b"kernels"), await listed(b"terminals") or []  # terminals can be switched off


class _Dialler(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        target = _dialled.get()
        return _Stream(*await asyncio.open_connection(sock=await target.backend.connect(target.plan, 0, port)))


class _Stream(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self.reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self.writer.write(buffer)
            await self.writer.drain()
        except OSError as error:  # the tool may have answered early, which httpcore then reads
            raise httpcore.WriteError from error

    async def aclose(self) -> None:
        self.writer.transport.abort()

    def get_extra_info(self, info: str) -> Any:
        return (self.reader.at_eof() or self.writer.is_closing()) if info == "is_readable" else None
