"""The ASGI application. It sends each connection to the gateway or to Django, and controls how bodies are read.

Django must be set up before this module is imported.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

from django.conf import settings

from core.http.problems import problem_response
from core.http.uploads import BODY_READER_KEY
from portal.live.asgi import WAIT_PATHS, serve_wait
from portal.scim.responses import is_scim_path, scim_error
from portal.server import large_requests
from portal.server.handler import SynchronousStackHandler
from turnwell import stream_protocol
from workloads.gateway.hosts import workspace_key_in
from workloads.gateway.streams import ChannelSocket
from workloads.gateway.workspaces import WorkspaceRequest
from workloads.lifecycle.attempt_tokens import has_attempt_token

Scope = dict[str, Any]
Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

UPLOAD_STALL_SECONDS = 120  # an upload that sends nothing for this long has broken off
_UPLOAD_PATHS = re.compile(r"(/api/v1)?/(code|data-sources/[^/]+/file|uploads/[^/]+)/")
_WORKLOAD_UPLOAD_PREFIXES = "/api/2.0/mlflow-artifacts/", "/api/agent/objects/"

_django: Any = SynchronousStackHandler()  # its stubs want a TypedDict for each kind of scope and message


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    if settings.WORKLOADS_ONLY_AT and scope["server"][0] == settings.WORKLOADS_ONLY_AT:
        await _serve_workloads_only(scope, receive, send)
    elif workspace_key := workspace_key_in(_header(scope, b"host")):
        await WorkspaceRequest(workspace_key, scope, receive, send).serve()
    elif scope["type"] == "http":
        await _serve_http(scope, receive, send)
    elif scope["path"] == stream_protocol.ROUTE:
        await ChannelSocket(scope, receive, send).serve()
    else:
        await send({"type": "websocket.close"})


async def _serve_workloads_only(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        await send({"type": "websocket.close"})
    elif has_attempt_token(scope["path"], _header(scope, b"authorization")):
        await _serve_http(scope, receive, send)
    else:
        await _django.send_response(problem_response(404, "Only workloads are served at this address."), send)


async def _serve_http(scope: Scope, receive: Receive, send: Send) -> None:
    is_user_upload = scope["method"] in ("POST", "PUT", "PATCH") and _UPLOAD_PATHS.fullmatch(scope["path"])
    is_workload_upload = scope["method"] == "PUT" and scope["path"].startswith(_WORKLOAD_UPLOAD_PREFIXES)
    if is_user_upload or is_workload_upload:
        await _serve_upload(scope, receive, send)
    elif scope["path"] in WAIT_PATHS:
        await serve_wait(_serve_with_body_limits, scope, receive, send)
    else:
        await _serve_with_body_limits(scope, receive, send)


async def _serve_upload(scope: Scope, receive: Receive, send: Send) -> None:
    """Django would store the whole body before it checks the sender. So it sees an empty one, and the view pulls."""
    loop = asyncio.get_running_loop()
    empty_body = asyncio.Queue[Message]()
    empty_body.put_nowait({"type": "http.request"})

    async def receive_chunk() -> bytes:
        while True:
            try:
                message = await asyncio.wait_for(receive(), UPLOAD_STALL_SECONDS)
            except TimeoutError:
                return b""
            if message.get("body") or not message.get("more_body"):
                return message.get("body", b"")

    def read_chunk() -> bytes:
        return asyncio.run_coroutine_threadsafe(receive_chunk(), loop).result()

    await _django(scope | {BODY_READER_KEY: read_chunk}, empty_body.get, send)


async def _serve_with_body_limits(scope: Scope, receive: Receive, send: Send) -> None:
    """Django spools a whole body before it looks at the size, so the limit is enforced while the body arrives.

    The last chunk of a large body is held back until the request has its turn. So the rest waits on disk, and a slow
    sender holds no turn.
    """
    limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    received = 0

    async def refuse() -> None:
        detail = f"The request's body is larger than the limit of {limit // 2**20} MiB."
        build_error = scim_error if is_scim_path(scope["path"]) else problem_response
        await _django.send_response(build_error(413, detail), send)

    async def receive_within_limits() -> Message:
        nonlocal received
        message = await receive()
        if message["type"] != "http.request":
            return message
        received += len(message.get("body", b""))
        if received > limit:
            await refuse()
            return {"type": "http.disconnect"}
        if received > settings.LARGE_BODY and not message.get("more_body"):
            queue = await large_requests.queue_for(scope)
            await turn.enter_async_context(queue.take_turn())
        return message

    if int(_header(scope, b"content-length") or 0) > limit:
        await refuse()
        return
    async with AsyncExitStack() as turn:
        await _django(scope, receive_within_limits, send)


def _header(scope: Scope, name: bytes) -> str:
    return dict(scope["headers"]).get(name, b"").decode("latin-1")
