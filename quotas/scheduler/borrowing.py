"""The history behind long-run fairness: a decaying average of every branch's use beyond its guarantee."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode


class UsageSpan(NamedTuple):
    project: int
    charge: int
    start: float
    end: float


def decay_recent_borrowing(pool: PoolState, seconds: float) -> None:
    """Advances the averages over a time in which the pool's allocations stayed as they are."""
    pool.update_guarantees()
    for branch in pool.branches.values():
        _decay(branch, branch.used, half_lives=seconds / pool.rules.half_life)


def update_recent_borrowing(pool: PoolState, since: float, now: float, spans: Iterable[UsageSpan]) -> None:
    """Advances the averages from `since` to `now`, given all that ran in between."""
    pool.update_guarantees()
    changes: dict[QuotaTreeNode, list[tuple[float, int]]] = defaultdict(list)
    for project, charge, start, end in spans:
        start = max(start, since)
        end = min(end, now)
        if project in pool.branches and start < end:
            for branch in pool.branches[project].chain:
                changes[branch] += [(start, charge), (end, -charge)]
    for branch in pool.branches.values():
        used = branch.unmanaged
        last_change_at = since
        for changed_at, change in *sorted(changes[branch]), (max(since, now), 0):
            _decay(branch, used, half_lives=(changed_at - last_change_at) / pool.rules.half_life)
            used += change
            last_change_at = changed_at


def _decay(branch: QuotaTreeNode, used: int, half_lives: float) -> None:
    borrowed = max(0, used - branch.guaranteed)
    branch.recent_borrowing = borrowed + (branch.recent_borrowing - borrowed) * 0.5**half_lives
