"""Carries one request, or one websocket, between a browser that has been let in and a workspace's tool."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache

from websockets import exceptions
from websockets.asyncio.client import ClientConnection, connect

from turnwell.errors import Conflict, Refusal
from workloads.execution.web_tools import Headers, ToolClient, tool_token
from workloads.gateway import hosts
from workloads.gateway.access_watch import Receive, Scope, Send, first_of, note_use
from workloads.gateway.tickets import Target

MAX_MESSAGE_BYTES = 64 * 2**20  # a notebook's one output can be large
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"te", b"trailer", b"upgrade", b"expect"}
_OURS_TO_SAY = {b"cookie", b"host", b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto"}
# The first two would reach every host under the same domain, the portal among them.
_NOT_THE_TOOLS_TO_SAY = {b"clear-site-data", b"strict-transport-security", b"transfer-encoding", b"date"}


@cache
def _tools(loop: asyncio.AbstractEventLoop) -> ToolClient:
    return ToolClient()


class Proxy:
    def __init__(self, scope: Scope, receive: Receive, send: Send, path: bytes) -> None:
        self.scope, self.receive, self.send, self.path = scope, receive, send, path
        self.is_socket, self.has_answered = scope["type"] == "websocket", False

    async def carry(self, target: Target) -> None:
        if not target.plan.port:
            raise Conflict("This workload has no web tool. Give a workspace a `tool` or a `port`.")
        await note_use(target, is_deliberate=self.scope.get("method", "GET") not in ("GET", "HEAD", "OPTIONS"))
        await (self._carry_socket(target, target.plan.port) if self.is_socket else self._carry_request(target))

    async def cut_off(self) -> None:
        """A response that is left unfinished makes the server close its connection."""
        if self.is_socket:
            with suppress(OSError, RuntimeError):
                await self.send({"type": "websocket.close", "code": 1008, "reason": "Access has ended."})

    async def _carry_request(self, target: Target) -> None:
        body_is_in = asyncio.Event()

        async def body() -> AsyncIterator[bytes]:
            while not body_is_in.is_set():
                message = await self.receive()
                if message["type"] == "http.disconnect":
                    raise ConnectionResetError
                yield message["body"]
                if not message.get("more_body"):
                    body_is_in.set()

        async def browser_leaves() -> None:
            await body_is_in.wait()
            await self.receive()

        async def exchange() -> None:
            tools = _tools(asyncio.get_running_loop())
            response = await tools.request(
                target, self.scope["method"], self.path, self._request_headers(target), body()
            )
            try:
                self.has_answered = True
                headers = self._response_headers(target, response.headers)
                await self.send({"type": "http.response.start", "status": response.status, "headers": headers})
                async for piece in response.aiter_stream():
                    await self.send({"type": "http.response.body", "body": piece, "more_body": True})
            finally:
                await response.aclose()
            await self.send({"type": "http.response.body"})

        await first_of(exchange(), browser_leaves())

    async def _carry_socket(self, target: Target, port: int) -> None:
        await self.receive()
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self._request_headers(target)]
        host = next(value for name, value in headers if name == "host")
        try:
            tool = await connect(
                f"ws://{host}{self.path.decode('latin-1')}",
                sock=await target.backend.connect(target.plan, 0, port),
                additional_headers=[each for each in headers if not each[0].startswith(("sec-websocket-", "host"))],
                subprotocols=self.scope["subprotocols"] or None,
                user_agent_header=None,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=4,
                open_timeout=120,  # Jupyter first waits for the kernel
                ping_interval=None,
            )
        except exceptions.InvalidStatus as answer:
            refusal = Refusal("The workspace's tool refused this websocket.")
            refusal.status = max(answer.response.status_code, 400)
            raise refusal from None
        except (exceptions.WebSocketException, ValueError) as error:
            raise ConnectionError from error
        try:
            self.has_answered = True
            await self.send({"type": "websocket.accept", "subprotocol": tool.subprotocol})
            await first_of(self._to_tool(tool, target), self._to_browser(tool))
        finally:
            tool.transport.abort()

    async def _to_tool(self, tool: ClientConnection, target: Target) -> None:
        with suppress(exceptions.ConnectionClosed):
            while (message := await self.receive())["type"] == "websocket.receive":
                await tool.send(message["bytes"] if message.get("text") is None else message["text"])
                await note_use(target, is_deliberate=False)
            await tool.close(_sayable(message.get("code")))

    async def _to_browser(self, tool: ClientConnection) -> None:
        with suppress(exceptions.ConnectionClosed):
            async for message in tool:
                await self.send({"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message})
        await self.send(
            {"type": "websocket.close", "code": _sayable(tool.close_code), "reason": tool.close_reason or ""}
        )

    def _request_headers(self, target: Target) -> Headers:
        sent: Headers = self.scope["headers"]
        headers = [(name, value) for name, value in sent if name not in _HOP_BY_HOP | _OURS_TO_SAY]
        scheme, _, own = hosts.origin_of(target.plan.workload).encode().partition(b"://")
        # Jupyter on loopback answers only to this name.
        host = b"localhost" if target.attempt.workload.runs_jupyter else own
        headers += [(b"host", host), (b"x-forwarded-host", own), (b"x-forwarded-proto", scheme)]
        pairs = (pair.strip() for name, value in sent if name == b"cookie" for pair in value.split(b";"))
        if cookies := [pair for pair in pairs if pair and not hosts.is_portals(pair)]:
            headers.append((b"cookie", b"; ".join(cookies)))
        # A page that was loaded before a restart still sends the token of the attempt before.
        headers = [each for each in headers if not (each[0] == b"authorization" and each[1].startswith(b"token "))]
        if not any(name == b"authorization" for name, _ in headers):
            headers.append((b"authorization", f"token {tool_token(target.attempt)}".encode()))
        return headers

    def _response_headers(self, target: Target, given: Headers) -> Headers:
        headers = [(b"content-security-policy", b"frame-ancestors 'self'")]
        for name, value in ((name.lower(), value) for name, value in given):
            if name in _HOP_BY_HOP | _NOT_THE_TOOLS_TO_SAY or (name == b"set-cookie" and hosts.is_portals(value)):
                continue
            if name == b"set-cookie":
                value = re.sub(rb"(?i);\s*domain\s*=[^;]*", b"", value)
            elif name == b"location":
                inner = rb"^https?://(localhost|127\.0\.0\.1)(:\d+)?(?=/|$)"
                value = re.sub(inner, hosts.origin_of(target.plan.workload).encode(), value)
            headers.append((name, value))
        return headers


def _sayable(code: int | None) -> int:
    """Some codes only tell of a close, and may not be sent."""
    return code if code and (1000 <= code <= 1003 or 1007 <= code <= 1013 or 3000 <= code < 5000) else 1001


MAX_MESSAGE = MAX_MESSAGE_BYTES  # MOVED
