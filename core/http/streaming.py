"""Responses that are sent a chunk at a time, with no database connection held while waiting for the reader."""

from collections.abc import AsyncIterator, Iterator, Mapping

from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse


def streaming_response(
    request: HttpRequest, chunks: Iterator[bytes], content_type: str, headers: Mapping[str, str | None]
) -> StreamingHttpResponse:
    release_database(request)
    # Under ASGI, Django would read an ordinary iterator to its end before sending anything.
    content = _as_async_iterator(chunks) if _is_asgi(request) else chunks
    return StreamingHttpResponse(content, content_type=content_type, headers={"Cache-Control": "no-store", **headers})


def release_database(request: HttpRequest) -> None:
    """A slow transfer must not keep one of the pool's few connections."""
    if _is_asgi(request) and not connection.in_atomic_block:
        connection.close()


def _is_asgi(request: HttpRequest) -> bool:
    """Also works for DRF's request, which passes on the attributes of the one that it wraps."""
    return hasattr(request, "scope")


async def _as_async_iterator(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    next_chunk = sync_to_async(lambda: next(chunks, None))
    try:
        while (chunk := await next_chunk()) is not None:
            yield chunk
    finally:
        if hasattr(chunks, "close"):
            await sync_to_async(chunks.close)()
