"""A queued workload's position and estimated start, as the last scheduling cycle recorded them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from workloads.models import QueueStatus, Workload
from workloads.specs.states import State


@dataclass(frozen=True)
class QueuePosition:
    pool: str
    place: int  # from 1
    of: int  # the length of the queue
    estimated_start: datetime | None


class _Queue(NamedTuple):
    pool_name: str
    places: dict[int, int]  # by workload
    estimates: dict[str, float]  # by the workload's id as text, since they are stored as JSON


class QueuePositions:
    """Reads every pool's `QueueStatus` once, and only if it is asked about a queued workload."""

    def of(self, workload: Workload) -> QueuePosition | None:
        if workload.state != State.QUEUED or workload.is_new:
            return None
        for pool_id in workload.pool_ids:
            queue = self._queues.get(pool_id)
            if queue and workload.pk in queue.places:
                return QueuePosition(
                    pool=queue.pool_name,
                    place=queue.places[workload.pk],
                    of=len(queue.places),
                    estimated_start=from_timestamp(queue.estimates.get(str(workload.pk))),
                )
        return None

    @cached_property
    def _queues(self) -> dict[int, _Queue]:
        queues = {}
        for pool_id, name, order, estimates in QueueStatus.objects.values_list(
            "pool", "pool__name", "order", "estimates"
        ):
            places = {workload_id: place for place, workload_id in enumerate(order, start=1)}
            queues[pool_id] = _Queue(name, places, estimates)
        return queues


def from_timestamp(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(round(timestamp), UTC)
