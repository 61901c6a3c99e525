"""A queued workload's place in line, and its estimated start."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from workloads.models import Lineup, Workload
from workloads.states import State


@dataclass(frozen=True)
class Standing:
    pool: str
    place: int  # from 1
    of: int
    estimated_start: datetime | None


class Standings:
    """Reads the pools' lineups once, and only if it is asked about a queued workload."""

    def of(self, workload: Workload) -> Standing | None:
        for pool_id in workload.pool_ids if workload.state == State.QUEUED else ():
            lineup, places = self._lineups.get(pool_id, (None, {}))
            if lineup and workload.pk in places:
                return Standing(
                    lineup.pool.name, places[workload.pk], len(places), moment(lineup.estimates.get(str(workload.pk)))
                )
        return None

    @cached_property
    def _lineups(self) -> dict[int, tuple[Lineup, dict[int, int]]]:
        return {
            lineup.pool_id: (lineup, {key: place for place, key in enumerate(lineup.order, start=1)})
            for lineup in Lineup.objects.select_related("pool")
        }


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(round(seconds), UTC)
