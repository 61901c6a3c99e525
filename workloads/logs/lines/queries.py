"""Answers requests for a log's lines and for a search of them. The API and the page's viewer send the same ones."""

import time
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from core.storage.errors import translate_storage_errors
from turnwell.errors import Invalid
from turnwell.schema import Flag, matches_pattern, single_line, whole_number, word_list
from workloads.logs.lines.reader import Line, LineReader
from workloads.logs.lines.rendering import render, style_after
from workloads.logs.lines.search import LineSearch, Match
from workloads.logs.lines.styles import describe
from workloads.logs.lines.tracebacks import find_error
from workloads.logs.members import ALL_WORKERS, LogChoice, find_attempt, members_of, name_of_member
from workloads.logs.response import refresh_members
from workloads.logs.retention import require_kept
from workloads.models import Attempt, Workload
from workloads.specs.states import OWN_FAILURES, Outcome

MAX_LINES = 5000
MAX_MATCHES = 1000
MAX_CONTEXT = 100
MAX_RESPONSE_BYTES = 2**20  # of the log. A response ends with the line or the match that passes this.
SEARCH_SECONDS = 2  # after which a search answers with what it has, and says where to go on
_LAST_LINE = 10**15
_LINES_BEFORE_ERROR = 10
_COLOUR_LINES = 100  # A colour that was set this many lines before a response's first still holds in it.

_LineNumber = Annotated[int, whole_number(1, _LAST_LINE)]
_Offset = Annotated[int, whole_number(0, 10**15)]
_Cursor = Annotated[str, matches_pattern(r"([0-9]{1,9}|launcher):[0-9]{1,15}", "a worker and a line, as in 0:1500")]

Json = dict[str, Any]


class LinesQuery(LogChoice):
    start: _LineNumber | None = Field(
        default=None, description="The first line, counted from 1. Without it, the response has the last lines."
    )
    end: _LineNumber | None = Field(default=None, description="The last line. By default, the end of the log.")
    limit: Annotated[int, whole_number(1, MAX_LINES)] = Field(
        default=1000, description="The most lines of each worker. Long lines and progress bars can make them fewer."
    )
    offset: Annotated[list[_Offset], word_list, Field(min_length=1)] | None = Field(
        default=None, description="An earlier response's `next_offset`. Leaves out the lines that it had, if unchanged."
    )
    error: Flag = Field(
        default=False,
        description="If the attempt failed, start just before its error, and by default with the worker that failed.",
    )
    styles: Flag = Field(default=False, description="Give each line its `spans`, with their colours.")


class SearchQuery(LogChoice):
    text: Annotated[str, single_line(200), Field(min_length=1)] = Field(
        description="The text to find, in any letter case."
    )
    context: Annotated[int, whole_number(0, MAX_CONTEXT)] = Field(
        default=0, description="How many lines to give before and after each match."
    )
    start: _LineNumber = Field(default=1, description="The first line to search.")
    end: _LineNumber | None = Field(default=None, description="The last line to search. By default, the log's last.")
    limit: Annotated[int, whole_number(1, MAX_MATCHES)] = Field(default=100, description="The most matches.")
    backward: Flag = Field(default=False, description="Search from the end towards the start.")
    cursor: _Cursor | None = Field(
        default=None, description="Go on beyond this line: the last response's `next`, or any `WORKER:LINE`."
    )


def read_lines(workload: Workload, parameters: Mapping[str, Any]) -> Json:
    query = LinesQuery.parse(parameters)
    require_kept(workload)
    attempt = find_attempt(workload, query.attempt)
    seeks_error = bool(query.error and attempt and attempt.outcome in OWN_FAILURES and query.worker != ALL_WORKERS)
    members = members_of(workload, query.worker)
    if attempt and seeks_error and query.worker is None and attempt.culprit is not None:
        members = [attempt.culprit]
    _check_range(query.start, query.end)
    if len(members) > 1 and (query.start or query.end):
        raise Invalid.at("worker", "Each worker's lines have their own numbers. Choose one worker.")
    if query.offset and len(query.offset) != len(members):
        raise Invalid.at("offset", "Give what `next_offset` said.")
    response: Json = {
        "attempt": attempt.number if attempt else 0,
        "worker": ALL_WORKERS if len(members) > 1 else name_of_member(workload, members[0]),
        "is_complete": workload.is_final,
        "line_count": 0,
        "next_offset": ",".join("0" for _ in members),
        "error": None,
        "lines": [],
    }
    if not attempt:
        return response
    if not query.end:
        refresh_members(attempt, members)
    with translate_storage_errors("Part of this log"):
        return response | _read_members(workload, attempt, members, query, seeks_error=seeks_error)


def search_lines(workload: Workload, parameters: Mapping[str, Any]) -> Json:
    query = SearchQuery.parse(parameters)
    require_kept(workload)
    _check_range(query.start, query.end)
    members = members_of(workload, query.worker)
    ranges = _ranges_to_search(workload, members, query)
    attempt = find_attempt(workload, query.attempt)
    if not attempt:
        return {"attempt": 0, "matches": [], "next": None}
    if not query.cursor:
        refresh_members(attempt, members)
    with translate_storage_errors("Part of this log"):
        return _search_members(workload, attempt, ranges, query)


def _check_range(start: int | None, end: int | None) -> None:
    if start and end and end < start:
        raise Invalid.at("end", f"The last line, {end:,}, lies before the first, {start:,}.")


def _read_members(
    workload: Workload, attempt: Attempt, members: list[int], query: LinesQuery, *, seeks_error: bool
) -> Json:
    limit = min(query.limit, MAX_LINES // len(members))
    error = None
    lines = []
    line_count = 0
    logs = []
    for position, member in enumerate(members):
        reader = LineReader(attempt, member)
        if seeks_error:
            error = find_error(reader, anywhere=attempt.outcome == Outcome.FAILED)
        start = max(1, error.start - min(_LINES_BEFORE_ERROR, limit - 1)) if error else query.start
        first_changed = reader.first_line_changed_since(query.offset[position]) if query.offset else 1
        if start:
            numbers = reader.lines_from(max(start, first_changed), limit, query.end)
        else:
            numbers = reader.lines_up_to(query.end, limit, first_changed)
        found = _read_within(reader, numbers, MAX_RESPONSE_BYTES // len(members), keeps_end=not start)
        worker = name_of_member(workload, member)
        described = _with_spans(reader, found) if query.styles else map(_describe_line, found)
        lines += [{"worker": worker, **line} for line in described]
        line_count += reader.line_count
        logs.append(reader.log)
    return {
        "is_complete": bool(attempt.ended_at) or all(log.is_complete for log in logs),
        "line_count": line_count,
        "next_offset": ",".join(str(log.size) for log in logs),
        "error": {"start": error.start, "end": error[-1]} if error else None,
        "lines": lines,
    }


def _read_within(reader: LineReader, numbers: range, max_bytes: int, *, keeps_end: bool) -> list[Line]:
    step = -1 if keeps_end else 1
    lines = []
    for line in reader.read(numbers)[::step]:
        lines.append(line)
        max_bytes -= len(line.written)
        if max_bytes < 0:
            break
    return lines[::step]


def _describe_line(line: Line) -> Json:
    return {"number": line.number, "text": line.text}


def _with_spans(reader: LineReader, lines: list[Line]) -> Iterator[Json]:
    if not lines:
        return
    # Only lines that begin in the same part are looked at, since that part has been fetched already.
    first = lines[0].number
    parts = reader.parts_for(range(first, first + 1))
    earlier = range(max(first - _COLOUR_LINES, parts[0].new_lines.start), first) if parts else range(0)
    style = style_after(b"".join(line.written for line in reader.read(earlier)))
    for line in lines:
        spans, style = render(line.written, style)
        yield {
            "number": line.number,
            "text": "".join(span.text for span in spans),
            "spans": [{"text": span.text, **describe(span.style)} for span in spans],
        }


def _ranges_to_search(workload: Workload, members: list[int], query: SearchQuery) -> dict[int, range]:
    """The lines that are left of each member, in the order of the search."""
    whole = range(query.start, (query.end or _LAST_LINE) + 1)
    members = members[::-1] if query.backward else members
    if not query.cursor:
        return dict.fromkeys(members, whole)
    worker, _, digits = query.cursor.partition(":")
    names = [name_of_member(workload, member) for member in members]
    if worker not in names:
        raise Invalid.at("cursor", "It names another worker than those that are searched.")
    current, *later = members[names.index(worker) :]
    if query.backward:
        rest = range(whole.start, min(whole.stop, int(digits)))
    else:
        rest = range(max(whole.start, int(digits) + 1), whole.stop)
    return {current: rest} | dict.fromkeys(later, whole)


def _search_members(workload: Workload, attempt: Attempt, ranges: dict[int, range], query: SearchQuery) -> Json:
    deadline = time.monotonic() + SEARCH_SECONDS
    bytes_left = MAX_RESPONSE_BYTES
    matches: list[Json] = []
    response = {"attempt": attempt.number, "matches": matches, "next": None}
    cursor = None
    for member, numbers in ranges.items():
        worker = name_of_member(workload, member)
        reader = LineReader(attempt, member)
        search = LineSearch(reader, query.text, context=query.context, backward=query.backward)
        for section in search.sections(numbers):
            if cursor and time.monotonic() > deadline:
                return response | {"next": cursor}
            for match in section.matches:
                if len(matches) == query.limit or bytes_left < 0:
                    return response | {"next": cursor}
                matches.append(_describe_match(worker, match))
                bytes_left -= sum(len(line.written) for line in (match.line, *match.before, *match.after))
                cursor = f"{worker}:{match.line.number}"
            cursor = f"{worker}:{section.numbers[0 if query.backward else -1]}"
    return response


def _describe_match(worker: str, match: Match) -> Json:
    return {
        "worker": worker,
        **_describe_line(match.line),
        "before": [_describe_line(line) for line in match.before],
        "after": [_describe_line(line) for line in match.after],
    }
