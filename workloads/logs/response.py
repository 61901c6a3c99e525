"""Serves a log as an HTTP response, for the API and for the page: one member's or all of them, whole or searched."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Annotated

from django.http import HttpRequest, StreamingHttpResponse
from pydantic import Field

from core.http.streaming import streaming_response
from core.storage.errors import translate_storage_errors
from turnwell.errors import Invalid
from turnwell.schema import single_line, whole_number, word_list
from workloads.logs.members import ALL_WORKERS, LogChoice, find_attempt, members_of, name_of_member
from workloads.logs.reading import Excerpt, read_excerpt
from workloads.logs.refreshing import refresh
from workloads.logs.retention import require_kept
from workloads.logs.search import matching_lines
from workloads.models import Attempt, Workload

_COPY_SECONDS = 2  # for all the members of one request together
_POLL_WAIT_SECONDS = 5  # for a slow cluster. After that, what has already been copied is served.
_EXTRA_WAIT_SECONDS = 20  # for a reader who already has all that has been copied

_Offset = Annotated[int, whole_number(-(10**15), 10**15)]


class LogQuery(LogChoice):
    offset: Annotated[list[_Offset], word_list, Field(min_length=1)] = Field(
        default=[0],
        description="Where to start, in bytes, or the last response's Turnwell-Next-Offset. "
        "A negative offset counts from the end.",
    )
    search: Annotated[str, single_line(200)] = Field(default="", description="Keeps the lines that contain this text.")


def log_response(request: HttpRequest, workload: Workload) -> StreamingHttpResponse:
    query = LogQuery.parse(request.GET.dict())
    require_kept(workload)
    members = _requested_members(workload, query)
    attempt = find_attempt(workload, query.attempt)
    by_lines = query.worker == ALL_WORKERS or bool(query.search)
    excerpts = _fresh_excerpts(attempt, members, query.offset, whole_lines=by_lines) if attempt else {}
    headers = {}
    if by_lines:
        chunks = _labelled_lines(workload, excerpts, query)
    else:
        chunks = chain.from_iterable(excerpt.chunks for excerpt in excerpts.values())
        length = excerpts[members[0]].length if excerpts else 0
        if length is not None:
            headers["Content-Length"] = str(length)
    is_complete = all(excerpt.is_complete for excerpt in excerpts.values()) if attempt else workload.is_final
    headers |= {
        "Turnwell-Attempt": str(attempt.number if attempt else 0),
        "Turnwell-Next-Offset": ",".join(str(excerpt.end) for excerpt in excerpts.values()) or "0",
        "Turnwell-Omitted-Bytes": str(sum(excerpt.omitted for excerpt in excerpts.values())),
        "Turnwell-Log-Complete": str(is_complete).lower(),
    }
    return streaming_response(request, chunks, "text/plain; charset=utf-8", headers)


def _requested_members(workload: Workload, query: LogQuery) -> list[int]:
    members = members_of(workload, query.worker)
    if len(query.offset) not in (1, len(members)):
        raise Invalid.at("offset", "Give one number, or what Turnwell-Next-Offset said.")
    return members


def _labelled_lines(workload: Workload, excerpts: dict[int, Excerpt], query: LogQuery) -> Iterator[bytes]:
    for member, excerpt in excerpts.items():
        label = f"[{name_of_member(workload, member)}] " if query.worker == ALL_WORKERS else ""
        yield from matching_lines(excerpt.chunks, query.search, label)


def _fresh_excerpts(
    attempt: Attempt, members: list[int], offsets: list[int], *, whole_lines: bool
) -> dict[int, Excerpt]:
    starts = offsets if len(offsets) > 1 else _share_offset(offsets[0], len(members))

    def read_all() -> dict[int, Excerpt]:
        pairs = zip(members, starts, strict=True)
        return {member: read_excerpt(attempt, member, start, whole_lines=whole_lines) for member, start in pairs}

    slow_member = refresh_members(attempt, members)
    excerpts = read_all()
    if slow_member is not None and all(excerpt.start == excerpt.end for excerpt in excerpts.values()):
        refresh(attempt, slow_member, copy_seconds=_COPY_SECONDS, wait_seconds=_EXTRA_WAIT_SECONDS)
        excerpts = read_all()
    for member, excerpt in excerpts.items():
        if excerpt.needs_files:
            # The first file is read before the response begins, so that a failure can still set its status.
            with translate_storage_errors("Part of this log"):
                excerpts[member] = replace(excerpt, chunks=chain([next(excerpt.chunks)], excerpt.chunks))
            break
    return excerpts


def refresh_members(attempt: Attempt, members: list[int]) -> int | None:
    """Copies new output for as many members as there is time for. Returns a member whose poll is still under way."""
    if not attempt.launched_at or attempt.ended_at or attempt.lost_since or attempt.cluster.error:
        return None
    deadline = time.monotonic() + _COPY_SECONDS
    slow_member = None
    for member in members:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            break
        if not refresh(attempt, member, copy_seconds=seconds_left, wait_seconds=_POLL_WAIT_SECONDS):
            slow_member = member
    return slow_member


def _share_offset(offset: int, members: int) -> list[int]:
    """An offset from the end is divided among the members. No share is 0, since that would mean the whole log."""
    share = -max(1, -offset // members) if offset < 0 else offset
    return [share] * members
