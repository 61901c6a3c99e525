"""What each branch has borrowed of late: an average of its use beyond its guarantee, in which the past fades."""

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
    """In which the pool stayed as it is."""
    pool.update_guarantees()
    for branch in pool.branches.values():
        _fade(branch, branch.used, seconds / pool.rules.half_life)


def update_recent_borrowing(pool: PoolState, since: float, now: float, spans: Iterable[UsageSpan]) -> None:
    """Brings `recent` from `since` to `now`, given all that ran in between."""
    pool.update_guarantees()
    changes: dict[QuotaTreeNode, list[tuple[float, int]]] = defaultdict(list)
    for project, charge, start, end in spans:
        start, end = max(start, since), min(end, now)
        for branch in pool.branches[project].chain if project in pool.branches and start < end else ():
            changes[branch] += [(start, charge), (end, -charge)]
    for branch in pool.branches.values():
        used, last = branch.unmanaged, since
        for at, change in *sorted(changes[branch]), (max(since, now), 0):
            _fade(branch, used, (at - last) / pool.rules.half_life)
            used, last = used + change, at


def _fade(branch: QuotaTreeNode, used: int, half_lives: float) -> None:
    borrowed = max(0, used - branch.guaranteed)
    branch.recent_borrowing = borrowed + (branch.recent_borrowing - borrowed) * 0.5**half_lives


Span = UsageSpan  # MOVED

catch_up = update_recent_borrowing  # MOVED
