"""A long queue as totals, from which a forecast takes the queue's demand and a new request's place."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from quotas.scheduler.part_demand import charge_for_parts
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest
from turnwell.quantities import WHOLE_GPU


class QueueTotal(NamedTuple):
    """What one person has waiting in a project at one priority."""

    project: int
    person: int
    priority: int
    requests: int
    charge: int
    fewest_gpus: int  # that one of their workers needs, of those that need any


class _Amount(NamedTuple):
    requests: float = 0
    charge: float = 0

    def plus(self, other: "_Amount") -> "_Amount":
        return _Amount(self.requests + other.requests, self.charge + other.charge)

    def first(self, charge: float) -> "_Amount":
        """The part that is served with that much quota, if all the requests are of the mean size."""
        if charge >= self.charge:
            return self
        if charge <= 0:
            return _Amount()
        return _Amount(self.requests * charge / self.charge, charge)


def summarize_queue(pool: PoolState, leaving_out: Collection[int]) -> list[QueueTotal]:
    """Guests are left out too, since they are no demand and have no place in this pool's order."""
    counts = Counter[tuple[int, int, int]]()
    charges = Counter[tuple[int, int, int]]()
    fewest_gpus: dict[tuple[int, int, int], int] = {}
    parts = defaultdict[tuple[int, int, int], Counter[Size]](Counter)
    for request in pool.queue.values():
        if not request.guest and request.id not in leaving_out:
            key = request.project, request.person, request.priority
            counts[key] += 1
            size = pool.shapes.size(request.wanted)
            if size.is_part:
                parts[key][size] += 1
            else:
                charges[key] += size.charge
            gpus = request.wanted.gpus
            if gpus:
                fewest_gpus[key] = min(gpus, fewest_gpus.get(key, gpus))
    for key, sizes in parts.items():
        charges[key] += charge_for_parts(pool.shapes, sizes)
    return [QueueTotal(*key, count, charges[key], fewest_gpus.get(key, 0)) for key, count in counts.items()]


def estimate_requests_ahead(pool: PoolState, totals: Collection[QueueTotal], request: SchedulingRequest) -> int:
    """How many of the requests in `totals` would be served before a new one. It follows `fair_order.queue_order`."""
    pool.update_shares()
    project = pool.branches[request.project]
    own = _ahead_in_project(pool, [total for total in totals if total.project == request.project], request)
    waiting: dict[QuotaTreeNode, _Amount] = {}
    for total in totals:
        if total.project != request.project:
            other = pool.branches[total.project]
            waiting[other] = waiting.get(other, _Amount()).plus(_Amount(total.requests, total.charge))
    guaranteed = {other: amount.first(other.guaranteed - other.load) for other, amount in waiting.items()}
    if project.has_guarantee_for(round(own.charge) + pool.shapes.size(request.wanted).charge):
        return _ahead_in_phase(pool, project, own, served={}, competing=guaranteed)
    return _ahead_in_phase(pool, project, own, served=guaranteed, competing=waiting)


def _ahead_in_project(pool: PoolState, totals: list[QueueTotal], request: SchedulingRequest) -> _Amount:
    """Higher priorities go first. At the request's own, a teammate is served until they hold as much as its person."""
    held = defaultdict[int, float](float)
    for allocation in pool.running.values():
        if allocation.request.project == request.project and not allocation.stopping:
            held[allocation.request.person] += allocation.size.weight / WHOLE_GPU
    ahead = _Amount()
    for total in totals:
        if total.priority > request.priority or (total.priority, total.person) == (request.priority, request.person):
            ahead = ahead.plus(_Amount(total.requests, total.charge))
            held[total.person] += total.charge
    for total in totals:
        if total.priority == request.priority and total.person != request.person:
            teammates = _Amount(total.requests, total.charge)
            ahead = ahead.plus(teammates.first(held[request.person] - held[total.person]))
    return ahead


def _ahead_in_phase(
    pool: PoolState,
    project: QuotaTreeNode,
    own: _Amount,
    *,
    served: dict[QuotaTreeNode, _Amount],
    competing: dict[QuotaTreeNode, _Amount],
) -> int:
    """From the project up, each sibling is served until it is as near to its share as the request's branch is.

    `competing` is what other projects have waiting in this phase or an earlier one, and `served` the latter part.
    """
    served = _sum_by_branch(served)
    competing = _sum_by_branch(competing)
    ahead = own
    for branch in project.chain:
        level = branch.load + ahead.charge - branch.share
        for sibling in (branch.parent or pool.root).children:
            if sibling is not branch and sibling in competing:
                # In a tie the older request goes first, and a new request is the youngest.
                in_this_phase = competing[sibling].first(level - (sibling.load - sibling.share) + 1)
                ahead = ahead.plus(max(in_this_phase, served.get(sibling, _Amount())))
    return round(ahead.requests)


def _sum_by_branch(by_project: dict[QuotaTreeNode, _Amount]) -> dict[QuotaTreeNode, _Amount]:
    sums: dict[QuotaTreeNode, _Amount] = {}
    for project, amount in by_project.items():
        for branch in project.chain:
            sums[branch] = sums.get(branch, _Amount()).plus(amount)
    return sums
