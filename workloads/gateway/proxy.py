"""A reverse proxy for one HTTP request, or one websocket, from an authorized browser to a workspace's web tool."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache

from websockets import exceptions
from websockets.asyncio.client import ClientConnection, connect

from turnwell.errors import Conflict, Refusal
from workloads.execution.web_tools import Headers, Target, ToolClient, tool_token
from workloads.gateway import hosts
from workloads.gateway.access_watch import Receive, Scope, Send, race, record_use

MAX_MESSAGE_BYTES = 64 * 2**20  # A single output of a notebook can be large.

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"te", b"trailer", b"upgrade", b"expect"}
_FORWARDING = {b"host", b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto"}
_DOMAIN_WIDE = {b"clear-site-data", b"strict-transport-security"}  # These would affect the portal's own host too.
_DROPPED_REQUEST_HEADERS = _HOP_BY_HOP | _FORWARDING
_DROPPED_RESPONSE_HEADERS = _HOP_BY_HOP | _DOMAIN_WIDE | {b"transfer-encoding", b"date"}

_COOKIE_DOMAIN = re.compile(rb"(?i);\s*domain\s*=[^;]*")
_LOOPBACK_ORIGIN = re.compile(rb"^https?://(localhost|127\.0\.0\.1)(:\d+)?(?=/|$)")

# Close codes of websockets.
_GOING_AWAY = 1001
_POLICY_VIOLATION = 1008


@cache
def _client_for(loop: asyncio.AbstractEventLoop) -> ToolClient:
    return ToolClient()


class ToolProxy:
    def __init__(self, scope: Scope, receive: Receive, send: Send, path: bytes) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.path = path
        self.is_websocket = scope["type"] == "websocket"
        self.has_responded = False

    async def forward(self, target: Target) -> None:
        if not target.plan.port:
            raise Conflict("This workload has no web tool. Give a workspace a `tool` or a `port`.")
        await record_use(target, is_deliberate=self.scope.get("method", "GET") not in ("GET", "HEAD", "OPTIONS"))
        if self.is_websocket:
            await self._forward_websocket(target, target.plan.port)
        else:
            await self._forward_request(target)

    async def abort(self) -> None:
        """Ends a response that has begun. For HTTP, leaving it unfinished makes the server close the connection."""
        if self.is_websocket:
            with suppress(OSError, RuntimeError):
                await self.send({"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": "Access has ended."})

    async def _forward_request(self, target: Target) -> None:
        body_received = asyncio.Event()

        async def read_body() -> AsyncIterator[bytes]:
            while not body_received.is_set():
                message = await self.receive()
                if message["type"] == "http.disconnect":
                    raise ConnectionResetError
                yield message["body"]
                if not message.get("more_body"):
                    body_received.set()

        async def wait_for_disconnect() -> None:
            await body_received.wait()
            await self.receive()

        await race(self._exchange(target, read_body()), wait_for_disconnect())

    async def _exchange(self, target: Target, body: AsyncIterator[bytes]) -> None:
        client = _client_for(asyncio.get_running_loop())
        response = await client.request(target, self.scope["method"], self.path, self._request_headers(target), body)
        try:
            self.has_responded = True
            headers = _response_headers(target, response.headers)
            await self.send({"type": "http.response.start", "status": response.status, "headers": headers})
            async for chunk in response.aiter_stream():
                await self.send({"type": "http.response.body", "body": chunk, "more_body": True})
        finally:
            await response.aclose()
        await self.send({"type": "http.response.body"})

    async def _forward_websocket(self, target: Target, port: int) -> None:
        await self.receive()  # websocket.connect
        tool = await self._connect_websocket(target, port)
        try:
            self.has_responded = True
            await self.send({"type": "websocket.accept", "subprotocol": tool.subprotocol})
            await race(self._copy_to_tool(tool, target), self._copy_to_browser(tool))
        finally:
            tool.transport.abort()

    async def _connect_websocket(self, target: Target, port: int) -> ClientConnection:
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self._request_headers(target)]
        host = dict(headers)["host"]
        # The client writes the headers of the handshake itself.
        other_headers = [(name, value) for name, value in headers if not name.startswith(("sec-websocket-", "host"))]
        try:
            return await connect(
                f"ws://{host}{self.path.decode('latin-1')}",
                sock=await target.backend.connect(target.plan, 0, port),
                additional_headers=other_headers,
                subprotocols=self.scope["subprotocols"] or None,
                user_agent_header=None,
                compression=None,
                max_size=MAX_MESSAGE_BYTES,
                max_queue=4,
                open_timeout=120,  # Jupyter responds only once the kernel has started.
                ping_interval=None,
            )
        except exceptions.InvalidStatus as error:
            refusal = Refusal("The workspace's tool refused this websocket.")
            refusal.status = max(error.response.status_code, 400)
            raise refusal from None
        except (exceptions.WebSocketException, ValueError) as error:
            raise ConnectionError from error

    async def _copy_to_tool(self, tool: ClientConnection, target: Target) -> None:
        with suppress(exceptions.ConnectionClosed):
            while (message := await self.receive())["type"] == "websocket.receive":
                await tool.send(message["bytes"] if message.get("text") is None else message["text"])
                await record_use(target, is_deliberate=False)
            await tool.close(_sendable_close_code(message.get("code")))

    async def _copy_to_browser(self, tool: ClientConnection) -> None:
        with suppress(exceptions.ConnectionClosed):
            async for message in tool:
                field = "text" if isinstance(message, str) else "bytes"
                await self.send({"type": "websocket.send", field: message})
        code = _sendable_close_code(tool.close_code)
        await self.send({"type": "websocket.close", "code": code, "reason": tool.close_reason or ""})

    def _request_headers(self, target: Target) -> Headers:
        received: Headers = self.scope["headers"]
        headers = []
        cookies = []
        for name, value in received:
            # A page that was loaded before a restart still sends the previous attempt's token.
            is_tool_token = name == b"authorization" and value.startswith(b"token ")
            if name == b"cookie":
                cookies += [cookie.strip() for cookie in value.split(b";")]
            elif name not in _DROPPED_REQUEST_HEADERS and not is_tool_token:
                headers.append((name, value))
        scheme, _, public_host = hosts.origin_of(target.plan.workload).encode().partition(b"://")
        host = b"localhost" if target.attempt.workload.runs_jupyter else public_host  # Jupyter accepts no other name.
        headers += [(b"host", host), (b"x-forwarded-host", public_host), (b"x-forwarded-proto", scheme)]
        tool_cookies = [cookie for cookie in cookies if cookie and not hosts.is_portal_cookie(cookie)]
        if tool_cookies:
            headers.append((b"cookie", b"; ".join(tool_cookies)))
        if b"authorization" not in dict(headers):
            headers.append((b"authorization", f"token {tool_token(target.attempt)}".encode()))
        return headers


def _response_headers(target: Target, received: Headers) -> Headers:
    """Confines the tool's cookies to its own host, and points its redirects at that host."""
    headers = [(b"content-security-policy", b"frame-ancestors 'self'")]
    for name, value in received:
        name = name.lower()
        if name in _DROPPED_RESPONSE_HEADERS or (name == b"set-cookie" and hosts.is_portal_cookie(value)):
            continue
        if name == b"set-cookie":
            value = _COOKIE_DOMAIN.sub(b"", value)
        elif name == b"location":
            value = _LOOPBACK_ORIGIN.sub(hosts.origin_of(target.plan.workload).encode(), value)
        headers.append((name, value))
    return headers


def _sendable_close_code(code: int | None) -> int:
    """Some codes, such as 1006, only report how a connection ended, and may not be sent in a close frame."""
    if code and (1000 <= code <= 1003 or 1007 <= code <= 1013 or 3000 <= code < 5000):
        return code
    return _GOING_AWAY
