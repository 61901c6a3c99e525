"""The ASGI application. Django must be set up before this is imported."""

from typing import Any

from django.conf import settings
from django.core.handlers.asgi import ASGIHandler

from tenants.api.problems import problem

_django = ASGIHandler()


async def application(scope: Any, receive: Any, send: Any) -> None:
    """Django stores a whole body before it looks at the size, so the limit is kept here."""
    limit, received = settings.DATA_UPLOAD_MAX_MEMORY_SIZE, 0

    async def refuse() -> None:
        response = problem(413, f"The request's body is larger than the limit of {limit // 2**20} MiB.")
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
