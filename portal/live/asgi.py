"""Holds back the response of `changes/` after Django has finished with it, and so with its thread and connection."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from portal.live.hub import HUB, Wait
from workloads.gateway.access_watch import Receive, Scope, Send, race

WAIT_PATHS = "/changes/", "/api/v1/changes/"
WAITS_KEY = "turnwell.waits"  # of a list in the scope, to which the view adds its `Wait`


async def serve_wait(
    serve: Callable[[Scope, Receive, Send], Awaitable[None]], scope: Scope, receive: Receive, send: Send
) -> None:
    waits: list[Wait] = []
    held: list[dict[str, Any]] = []

    async def send_or_hold(message: dict[str, Any]) -> None:
        if held or (waits and message.get("status") == 200):
            held.append(message)
        else:
            await send(message)

    async def answer() -> None:
        body = json.dumps({"changed": await HUB.wait(waits[0])}).encode()
        headers = [(name, value) for name, value in held[0]["headers"] if name.lower() != b"content-length"]
        await send(held[0] | {"headers": [*headers, (b"Content-Length", b"%d" % len(body))]})
        await send({"type": "http.response.body", "body": body})

    async def listen_for_disconnect() -> None:
        await receive()  # The body has been read, so no other message can come.

    await serve(scope | {WAITS_KEY: waits}, receive, send_or_hold)
    if held:
        await race(answer(), listen_for_disconnect())
