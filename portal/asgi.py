"""The ASGI application. Django must be set up before this is imported."""

import asyncio
import contextvars
import re
from typing import Any

from django.conf import settings

from core.http.problems import problem_response
from core.http.uploads import BODY_READER_KEY
from portal.server.handler import Handler
from turnwell import channels
from workloads.gateway.hosts import key_in
from workloads.gateway.streams import Stream
from workloads.gateway.workspaces import Visit
from workloads.lifecycle.tracking import is_report

STALL_SECONDS = 120  # after which an upload that sends nothing has broken off
_UPLOADS = re.compile(r"(/api/v1)?/(code|data-sources/[^/]+/file)/")
_REPORTED_FILES = "/api/2.0/mlflow-artifacts/", "/api/agent/objects/"

_django = Handler()


async def application(scope: Any, receive: Any, send: Any) -> None:
    headers, method, path = dict(scope["headers"]), scope.get("method"), scope["path"]
    is_for_workloads = settings.WORKLOADS_ONLY_AT and scope["server"][0] == settings.WORKLOADS_ONLY_AT
    if is_for_workloads and not (method and is_report(path, headers.get(b"authorization", b"").decode("latin-1"))):
        refusal = problem_response(404, "Only workloads are served at this address.")
        await (_django.send_response(refusal, send) if method else send({"type": "websocket.close"}))
    elif not is_for_workloads and (key := key_in(headers.get(b"host", b"").decode("latin-1"))):
        await Visit(key, scope, receive, send).serve()
    elif scope["type"] == "websocket":
        await (
            Stream(scope, receive, send).serve()
            if scope["path"] == channels.ROUTE
            else send({"type": "websocket.close"})
        )
    elif (method in ("POST", "PUT") and _UPLOADS.fullmatch(path)) or (
        method == "PUT" and path.startswith(_REPORTED_FILES)
    ):
        await _with_body_on_demand(scope, receive, send)
    else:
        await _with_body_in_limit(scope, receive, send)


async def _with_body_on_demand(scope: Any, receive: Any, send: Any) -> None:
    """Django would store the whole body before it asks who sends it. So it is shown none, and the view pulls."""
    loop, messages = asyncio.get_running_loop(), asyncio.Queue[Any]()
    messages.put_nowait({"type": "http.request"})
    # The connection keeps the context in which it was last read, and the view's must not reach its next request.
    context = contextvars.copy_context()

    def next_piece() -> bytes:
        while True:
            try:
                arriving = asyncio.wait_for(receive(), STALL_SECONDS)
                message = context.run(asyncio.run_coroutine_threadsafe, arriving, loop).result()
            except TimeoutError:
                return b""
            if message.get("body") or not message.get("more_body"):
                return message.get("body", b"")

    await _django(scope | {BODY_READER_KEY: next_piece}, messages.get, send)


async def _with_body_in_limit(scope: Any, receive: Any, send: Any) -> None:
    """Django stores a whole body before it looks at the size, so the limit is kept here."""
    limit, received = settings.DATA_UPLOAD_MAX_MEMORY_SIZE, 0

    async def refuse() -> None:
        response = problem_response(413, f"The request's body is larger than the limit of {limit // 2**20} MiB.")
        await _django.send_response(response, send)

    async def receive_within_limit() -> Any:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received <= limit:
            return message
        await refuse()
        return {"type": "http.disconnect"}

    if int(dict(scope["headers"]).get(b"content-length", 0)) > limit:
        await refuse()
    else:
        await _django(scope, receive_within_limit, send)
