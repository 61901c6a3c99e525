"""A log as an HTTP response, for the API and for the page: one member's or all of them, whole or searched."""

import time
from dataclasses import replace
from itertools import chain
from typing import Annotated

from django.http import HttpRequest, StreamingHttpResponse
from pydantic import Field

from core.http.streaming import streaming_response
from core.storage.errors import translate_storage_errors
from turnwell.errors import Invalid
from turnwell.schema import Spec, any_case, matches_pattern, single_line, whole_number, word_list
from workloads import logs
from workloads.logs.refreshing import refresh
from workloads.logs.search import matching_lines
from workloads.models import Attempt, Workload

ALL_WORKERS = "all"
MAX_MERGED_WORKERS = 256  # members, whose offsets must fit in an address
_COPY_SECONDS = 2  # for all the members of one request
_POLL_WAIT_SECONDS = 5  # seconds of waiting for a slow cluster, after which what has been copied is served
_LONGEST_WAIT = 20  # further seconds, for a reader who has all of that already


class LogQuery(Spec):
    attempt: Annotated[int, whole_number(1)] | None = Field(default=None, description="By default, the latest.")
    worker: (
        Annotated[str, matches_pattern(r"[0-9]{1,9}|launcher|all", "a worker's number, launcher or all"), any_case]
        | None
    ) = Field(default=None, description="A number, launcher or all. By default the launcher, or else 0.")
    offset: Annotated[list[Annotated[int, whole_number(-(10**15), 10**15)]], word_list, Field(min_length=1)] = Field(
        default=[0],
        description="In bytes, or the last reply's Turnwell-Next-Offset. A negative one counts from the end.",
    )
    search: Annotated[str, single_line(200)] = Field(default="", description="Keeps the lines that hold this.")


def log_response(request: HttpRequest, workload: Workload) -> StreamingHttpResponse:
    query = LogQuery.parse(request.GET.dict())
    logs.require_kept(workload)
    members = (
        list(range(workload.workers + bool(workload.launcher)))
        if query.worker == ALL_WORKERS
        else [logs.member_of(workload, query.worker)]
    )
    if len(members) > MAX_MERGED_WORKERS:
        raise Invalid.at("worker", f"Logs are merged for up to {MAX_MERGED_WORKERS} workers. Choose one.")
    if len(query.offset) not in (1, len(members)):
        raise Invalid.at("offset", "Give one number, or what Turnwell-Next-Offset said.")
    attempt = logs.attempt_of(workload, query.attempt)
    by_lines = query.worker == ALL_WORKERS or bool(query.search)
    excerpts = _excerpts(attempt, members, query.offset, whole_lines=by_lines) if attempt else {}
    headers = {}
    if by_lines:
        chunks = chain.from_iterable(
            matching_lines(
                excerpt.chunks, query.search, _label(workload, member) if query.worker == ALL_WORKERS else ""
            )
            for member, excerpt in excerpts.items()
        )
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


def _label(workload: Workload, member: int) -> str:
    return f"[{logs.LAUNCHER if member == workload.workers else member}] "


def _excerpts(
    attempt: Attempt, members: list[int], offsets: list[int], *, whole_lines: bool
) -> dict[int, logs.Excerpt]:
    """Copies what is new first. Members for which no time is left are served as far as they have been copied."""
    until = time.monotonic() + _COPY_SECONDS
    is_readable = attempt.launched_at and not (attempt.ended_at or attempt.lost_since or attempt.cluster.error)
    starts = offsets if len(offsets) > 1 else [_offset_of_each(offsets[0], len(members))] * len(members)
    late_member = None
    for member in members if is_readable else ():
        seconds = until - time.monotonic()
        if seconds > 0 and not refresh(attempt, member, seconds=seconds, patience=_POLL_WAIT_SECONDS):
            late_member = member

    def read() -> dict[int, logs.Excerpt]:
        pairs = zip(members, starts, strict=True)
        return {member: logs.read_excerpt(attempt, member, start, whole_lines=whole_lines) for member, start in pairs}

    excerpts = read()
    if late_member is not None and all(excerpt.start == excerpt.end for excerpt in excerpts.values()):
        refresh(attempt, late_member, seconds=_COPY_SECONDS, patience=_LONGEST_WAIT)
        excerpts = read()
    for member, excerpt in excerpts.items():
        if excerpt.needs_files:
            # The first file is read now, while a failure can still be the answer.
            with translate_storage_errors("Part of this log"):
                excerpts[member] = replace(excerpt, chunks=chain([next(excerpt.chunks)], excerpt.chunks))
            break
    return excerpts


def _offset_of_each(offset: int, members: int) -> int:
    """They share one that counts from the end. No share is 0, which would mean a whole log."""
    return -max(1, -offset // members) if offset < 0 else offset


ALL = ALL_WORKERS  # MOVED

MAX_MERGED = MAX_MERGED_WORKERS  # MOVED
