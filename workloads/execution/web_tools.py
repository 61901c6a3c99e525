"""An HTTP client for a workspace's web tool, such as Jupyter, over connections that the attempt's backend opens.

The gateway proxies browsers through this client, and the reconciler uses it to find out whether Jupyter is idle.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import httpcore
from django.utils import timezone
from django.utils.crypto import salted_hmac

from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import Backend, BackendError
from workloads.lifecycle.dispatch import backend_of, plan_of
from workloads.models import Attempt

Headers = list[tuple[bytes, bytes]]

TOOL_ERRORS = BackendError, OSError, httpcore.NetworkError, httpcore.ProtocolError
PROBE_SECONDS = 10
_MAX_RESPONSE_BYTES = 2**20


@dataclass(frozen=True)
class Target:
    """A running attempt, with all that is needed to connect to its pods without a further query."""

    attempt: Attempt
    backend: Backend
    plan: AttemptPlan

    @classmethod
    def of(cls, attempt: Attempt) -> Self:
        return cls(attempt, backend_of(attempt.cluster), plan_of(attempt))


# httpcore passes only a host and a port to its network backend, so the target travels beside the call.
_current_target: ContextVar[Target] = ContextVar("current_target")


def tool_token(attempt: Attempt) -> str:
    """Jupyter requires this token, so that only the portal gets in even where no NetworkPolicy is enforced."""
    workload = attempt.workload
    option = re.search(r"--\w+\.token[= ]([\w.-]+)", " ".join(workload.words), re.ASCII)
    chosen_token = option[1] if option else workload.env.get("JUPYTER_TOKEN", "")
    if re.fullmatch("[!-~]+", chosen_token):
        return chosen_token
    return salted_hmac("turnwell.tool", attempt.key, algorithm="sha256").hexdigest()


class ToolClient:
    """Keeps idle connections open for a while. An instance belongs to one event loop."""

    def __init__(self) -> None:
        self.pool = httpcore.AsyncConnectionPool(
            max_connections=None, max_keepalive_connections=200, keepalive_expiry=30, network_backend=_PodNetwork()
        )

    async def request(
        self, target: Target, method: str, path: bytes, headers: Headers, body: AsyncIterable[bytes] | None = None
    ) -> httpcore.Response:
        """The caller must close the response."""
        _current_target.set(target)
        # The pool keeps connections apart by host, so the attempt's key serves as the host.
        url = httpcore.URL(scheme="http", host=target.plan.key, port=target.plan.port, target=path)
        return await self.pool.handle_async_request(httpcore.Request(method, url, headers=headers, content=body))


def jupyter_activity(attempt: Attempt) -> datetime | None:
    """When a kernel or a terminal last did anything. None if the tool does not respond as Jupyter does."""
    with suppress(*TOOL_ERRORS, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        kernels, terminals = asyncio.run(_fetch_kernels_and_terminals(Target.of(attempt)))
        if any(kernel["execution_state"] == "busy" for kernel in kernels):
            return timezone.now()
        times = [datetime.fromisoformat(session["last_activity"]) for session in kernels + terminals]
        return min(timezone.now(), max(times, default=attempt.admitted_at))
    return None


async def _fetch_kernels_and_terminals(target: Target) -> tuple[Any, Any]:
    client = ToolClient()
    async with asyncio.timeout(PROBE_SECONDS), client.pool:
        kernels = await _fetch_json(client, target, b"/api/kernels")
        terminals = await _fetch_json(client, target, b"/api/terminals")
    return kernels, terminals or []  # Jupyter's terminals can be switched off.


async def _fetch_json(client: ToolClient, target: Target, path: bytes) -> Any:
    headers = [(b"host", b"localhost"), (b"authorization", f"token {tool_token(target.attempt)}".encode())]
    response = await client.request(target, "GET", path, headers)
    body = b""
    async for chunk in response.aiter_stream():
        body += chunk
        if len(body) > _MAX_RESPONSE_BYTES:
            raise ValueError
    await response.aclose()
    return json.loads(body) if response.status == 200 else None


class _PodNetwork(httpcore.AsyncNetworkBackend):
    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[object] | None = None,
    ) -> httpcore.AsyncNetworkStream:
        target = _current_target.get()
        pod_socket = await target.backend.connect(target.plan, 0, port)
        return _PodStream(*await asyncio.open_connection(sock=pod_socket))


class _PodStream(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self.reader.read(max_bytes)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            self.writer.write(buffer)
            await self.writer.drain()
        except OSError as error:  # The tool may have responded early. After a WriteError, httpcore reads the response.
            raise httpcore.WriteError from error

    async def aclose(self) -> None:
        self.writer.transport.abort()

    def get_extra_info(self, info: str) -> bool | None:
        if info == "is_readable":  # httpcore drops an idle connection that is readable, as a closed one is.
            return self.reader.at_eof() or self.writer.is_closing()
        return None
