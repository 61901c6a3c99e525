"""Responses that are sent a chunk at a time, with no database connection held while waiting for the reader."""

from collections.abc import Iterator, Mapping
from typing import Self

from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpRequest, StreamingHttpResponse


def streaming_response(
    request: HttpRequest, chunks: Iterator[bytes], content_type: str, headers: Mapping[str, str | None]
) -> StreamingHttpResponse:
    release_database(request)
    # Under ASGI, Django would read an ordinary iterator to its end before sending anything.
    content = _AsyncChunks(chunks) if _is_asgi(request) else chunks
    return StreamingHttpResponse(content, content_type=content_type, headers={"Cache-Control": "no-store", **headers})


def release_database(request: HttpRequest) -> None:
    """A slow transfer must not keep one of the pool's few connections."""
    if _is_asgi(request) and not connection.in_atomic_block:
        connection.close()


def _is_asgi(request: HttpRequest) -> bool:
    """Also works for DRF's request, which passes on the attributes of the one that it wraps."""
    return hasattr(request, "scope")


class _AsyncChunks:
    """Reads the chunks on the request's thread.

    This is no async generator, since one that a client has abandoned is closed only when it is freed. The thread may
    serve another request by then. Django calls `close` on that thread before the request ends.
    """

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        chunk = await sync_to_async(self._read)()
        if chunk is None:
            raise StopAsyncIteration
        return chunk

    def close(self) -> None:
        if hasattr(self._chunks, "close"):
            self._chunks.close()

    def _read(self) -> bytes | None:
        try:
            return next(self._chunks, None)
        except Exception:
            self.close()  # Django does not close a response that has failed.
            raise
