"""Replies that are sent a piece at a time, with no database connection held while the reader is waited for."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse


def streaming_response(
    request: HttpRequest, chunks: Iterator[bytes], content_type: str, headers: Any
) -> StreamingHttpResponse:
    release_database(request)
    # Under ASGI, Django would read an ordinary iterator to its end before sending anything.
    content = _one_at_a_time(chunks) if isinstance(request, ASGIRequest) else chunks
    return StreamingHttpResponse(content, content_type=content_type, headers={"Cache-Control": "no-store", **headers})


def release_database(request: HttpRequest) -> None:
    """A slow transfer must not keep one of the pool's few connections."""
    if isinstance(request, ASGIRequest) and not connection.in_atomic_block:
        connection.close()


async def _one_at_a_time(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    try:
        while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
            yield chunk
    finally:
        await sync_to_async(getattr(chunks, "close", lambda: None))()


streamed = streaming_response  # MOVED
