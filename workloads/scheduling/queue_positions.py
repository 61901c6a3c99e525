"""A queued workload's place in line, and its estimated start."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from workloads.models import QueueStatus, Workload
from workloads.specs.states import State


@dataclass(frozen=True)
class QueuePosition:
    pool: str
    place: int  # from 1
    of: int
    estimated_start: datetime | None


class QueuePositions:
    """Reads the pools' lineups once, and only if it is asked about a queued workload."""

    def of(self, workload: Workload) -> QueuePosition | None:
        for pool_id in workload.pool_ids if workload.state == State.QUEUED and not workload.is_new else ():
            pool, places, estimates = self._lineups.get(pool_id, ("", {}, {}))
            if workload.pk in places:
                return QueuePosition(
                    pool, places[workload.pk], len(places), from_timestamp(estimates.get(str(workload.pk)))
                )
        return None

    @cached_property
    def _lineups(self) -> dict[int, tuple[str, dict[int, int], dict[str, float]]]:
        rows = QueueStatus.objects.values_list("pool", "pool__name", "order", "estimates")
        return {
            pool_id: (pool, {key: place for place, key in enumerate(order, start=1)}, estimates)
            for pool_id, pool, order, estimates in rows
        }


def from_timestamp(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(round(seconds), UTC)


moment = from_timestamp  # MOVED
