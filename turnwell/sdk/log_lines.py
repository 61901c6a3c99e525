"""The methods of `Workloads` that read a log as numbered lines."""

from collections.abc import Iterator
from typing import Any

from turnwell.records import LogLine, LogMatch, Trial, Workload
from turnwell.sdk.resources import Listable

_LINES_AT_ONCE = 5000
_MATCHES_AT_ONCE = 1000


class LogLines(Listable[Workload]):
    def log_lines(
        self,
        key: str | Workload | Trial,
        start: int = 1,
        end: int | None = None,
        *,
        attempt: int | None = None,
        worker: int | str | None = None,
    ) -> Iterator[LogLine]:
        """One worker's lines from `start` to `end`, both included. A `start` of -100 gives the last 100 lines."""
        query = {"attempt": attempt, "worker": worker}
        if start < 0:
            last = self._read_log(key, "lines", **query, end=end, limit=1)
            query["attempt"] = last["attempt"] or None
            end = min(end or last["line_count"], last["line_count"])
            start = max(1, end + start + 1)
            if not end:
                return
        while True:
            page = self._read_log(key, "lines", **query, start=start, end=end, limit=_LINES_AT_ONCE)
            yield from map(LogLine, page["lines"])
            query["attempt"] = page["attempt"]
            end = min(end or page["line_count"], page["line_count"])  # A log that still grows is read up to here.
            if not page["lines"] or page["lines"][-1]["number"] >= end:
                return
            start = page["lines"][-1]["number"] + 1

    def search_logs(
        self,
        key: str | Workload | Trial,
        text: str,
        *,
        context: int = 0,
        start: int = 1,
        end: int | None = None,
        attempt: int | None = None,
        worker: int | str | None = None,
    ) -> Iterator[LogMatch]:
        """The lines that show the text, in any letter case, each with `context` lines before and after it."""
        query = {"text": text, "context": context, "start": start, "end": end, "attempt": attempt, "worker": worker}
        while True:
            page = self._read_log(key, "search", **query, limit=_MATCHES_AT_ONCE)
            yield from map(LogMatch, page["matches"])
            if not page["next"]:
                return
            query |= {"attempt": page["attempt"], "cursor": page["next"]}

    def log_error(
        self, key: str | Workload | Trial, *, attempt: int | None = None, worker: int | str | None = None
    ) -> list[LogLine]:
        """The traceback of a failed attempt, by default from the worker that failed. It is empty if none is found."""
        page = self._read_log(key, "lines", attempt=attempt, worker=worker, error=True)
        error = page["error"]
        return [LogLine(line) for line in page["lines"] if error and error["start"] <= line["number"] <= error["end"]]

    def _read_log(self, key: object, action: str, **query: Any) -> Any:
        page, _ = self._connection.call_with_etag("GET", f"{self._path(key, 'logs')}{action}/", None, query)
        return page
