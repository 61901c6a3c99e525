"""CSV exports of any length, in constant memory."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from django.db.models import Max, Model, QuerySet
from django.http import HttpRequest, StreamingHttpResponse

from core.http.streaming import release_database, streaming_response

M = TypeVar("M", bound=Model)
Row = Sequence[object]

BATCH_SIZE = 1000


def iterate_batches(rows: QuerySet[M]) -> Iterator[list[M]]:
    """Yields the rows by ascending id. Every batch is a query of its own, so no cursor stays open between two.

    Rows that are added after the first batch is read are left out, or an export of a busy table might never end.
    """
    last_id = rows.model._base_manager.aggregate(last=Max("pk"))["last"] or 0
    rows = rows.filter(pk__lte=last_id).order_by("pk")
    batch = list(rows[:BATCH_SIZE])
    while batch:
        yield batch
        if len(batch) < BATCH_SIZE:
            return
        batch = list(rows.filter(pk__gt=batch[-1].pk)[:BATCH_SIZE])


def csv_response(
    request: HttpRequest,
    headings: Row,
    batches: Iterable[Iterable[Row]],
    headers: Mapping[str, str],
    line_end: str = "\r\n",
) -> StreamingHttpResponse:
    """`batches` may query the database as it is read. The connection is released before a batch is sent."""

    def encode(rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        try:
            csv.writer(text, lineterminator=line_end).writerows(rows)
        finally:
            release_database(request)
        return text.getvalue().encode()

    def chunks() -> Iterator[bytes]:
        try:
            yield encode([headings])
            yield from map(encode, batches)
        finally:
            release_database(request)

    return streaming_response(request, chunks(), "text/csv; charset=utf-8", headers)
