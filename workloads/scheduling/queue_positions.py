"""A queued workload's position and estimated start, as they were last recorded for its pool."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from django.db import transaction

from workloads.models import Workload
from workloads.models.queue import QueuePage
from workloads.specs.states import State

PAGE_SIZE = 500  # workloads
_MAX_ID = 2**63 - 1


@dataclass(frozen=True)
class QueuePosition:
    pool: str
    place: int  # from 1
    of: int  # the length of the queue
    estimated_start: datetime | None


class _Page(NamedTuple):
    pool_id: int
    pool__name: str
    first_id: int
    last_id: int
    queue_length: int
    positions: dict[str, tuple[int, int | None]]


class QueuePositions:
    """Reads only the pages that hold the queued workloads which it is asked about, and each of them once."""

    def __init__(self) -> None:
        self._pages_by_ids: dict[range, dict[int, _Page]] = {}  # and then by pool

    def of(self, workload: Workload) -> QueuePosition | None:
        if workload.state != State.QUEUED or workload.is_new:
            return None
        pages = self._pages_for(workload.pk)
        for pool_id in workload.pool_ids:
            page = pages.get(pool_id)
            if page and str(workload.pk) in page.positions:
                place, estimate = page.positions[str(workload.pk)]
                return QueuePosition(page.pool__name, place, page.queue_length, from_timestamp(estimate))
        return None

    def _pages_for(self, workload_id: int) -> dict[int, _Page]:
        for ids, pages in self._pages_by_ids.items():
            if workload_id in ids:
                return pages
        rows = QueuePage.objects.filter(first_id__lte=workload_id, last_id__gte=workload_id)
        pages = {page.pool_id: page for page in map(_Page._make, rows.values_list(*_Page._fields))}
        first_id = max((page.first_id for page in pages.values()), default=0)
        last_id = min((page.last_id for page in pages.values()), default=_MAX_ID)
        self._pages_by_ids[range(first_id, last_id + 1)] = pages
        return pages


def save_queue_positions(pool_id: int, order: Sequence[int], estimates: Mapping[int, float]) -> None:
    """`order` has workloads' ids. `estimates` has their estimated starts, as Unix timestamps."""
    places = {workload_id: place for place, workload_id in enumerate(order, start=1)}
    ids = sorted(order)
    pages = []
    for start in range(0, len(ids), PAGE_SIZE):
        end = start + PAGE_SIZE
        positions = {key: (places[key], round(estimates[key]) if key in estimates else None) for key in ids[start:end]}
        page = QueuePage(
            pool_id=pool_id,
            first_id=ids[start] if start else 0,
            last_id=ids[end] - 1 if end < len(ids) else _MAX_ID,
            queue_length=len(ids),
            positions=positions,
        )
        pages.append(page)
    with transaction.atomic(savepoint=False):
        QueuePage.objects.filter(pool=pool_id).delete()
        QueuePage.objects.bulk_create(pages)


def from_timestamp(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(round(timestamp), UTC)
