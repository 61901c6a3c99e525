"""A log as an HTTP response, for the API and for the page."""

from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from turnwell.schema import Entry, whole
from workloads import logs
from workloads.models import Workload


class LogQuery(Entry):
    attempt: Annotated[int, whole(1)] | None = None
    worker: Annotated[int, whole(0)] = 0
    offset: Annotated[int, whole(-(10**15), 10**15)] = 0


def log_response(request: HttpRequest, workload: Workload) -> StreamingHttpResponse:
    excerpt = logs.read(workload, **LogQuery.parse(request.GET.dict()).model_dump())
    # Under ASGI, Django would read an ordinary iterator to its end before sending anything.
    chunks = _one_at_a_time(excerpt.chunks) if isinstance(request, ASGIRequest) else excerpt.chunks
    headers = {
        "Content-Length": str(excerpt.end - excerpt.start),
        "Cache-Control": "no-store",
        "Turnwell-Attempt": str(excerpt.attempt),
        "Turnwell-Next-Offset": str(excerpt.end),
        "Turnwell-Log-Complete": str(excerpt.is_complete).lower(),
    }
    return StreamingHttpResponse(chunks, content_type="text/plain; charset=utf-8", headers=headers)


async def _one_at_a_time(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    while (chunk := await sync_to_async(lambda: next(chunks, None))()) is not None:
        yield chunk
