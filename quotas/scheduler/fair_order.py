"""Whose turn it is: at each level of the tree, the branch that is furthest below its share."""

from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heapreplace

from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import SchedulingRequest


def in_turn(
    pool: PoolState, projects: Mapping[QuotaTreeNode, tuple[int, Iterator[SchedulingRequest]]]
) -> Iterator[SchedulingRequest]:
    """Merges the projects' requests. Each project comes with the id of its oldest, which breaks ties.

    Loads are read again after every request, so what the caller starts counts against the project's next.
    """
    if len(projects) == 1:
        return next(iter(projects.values()))[1]
    pool.update_shares()
    families: dict[QuotaTreeNode, dict[QuotaTreeNode, int]] = {}
    for project, (oldest, _) in projects.items():
        for branch in project.chain:
            family = families.setdefault(branch.parent or pool.root, {})
            family[branch] = min(oldest, family.get(branch, oldest))

    def under(branch: QuotaTreeNode) -> Iterator[SchedulingRequest]:
        if branch in projects:
            return projects[branch][1]
        family = families.get(branch, {})
        return under(next(iter(family))) if len(family) == 1 else merged(family)

    def merged(family: dict[QuotaTreeNode, int]) -> Iterator[SchedulingRequest]:
        heap = [(_standing(child, oldest), child, under(child)) for child, oldest in family.items()]
        heapify(heap)
        while heap:
            _, child, requests = heap[0]
            if request := next(requests, None):
                yield request
                heapreplace(heap, (_standing(child, family[child]), child, requests))
            else:
                heappop(heap)

    return under(pool.root)


def queue_order(pool: PoolState) -> list[int]:
    """The whole queue in the order in which it would be served, were there room for everything."""
    pool.update_shares()
    order = sorted(pool.nominations)
    loads = {branch: branch.load for branch in pool.branches.values()}
    left = {
        project: sorted(
            (request for line in project.lines.values() for request in line.requests),
            key=lambda request: (-request.priority, request.id),
        )
        for project in pool.waiting.values()
    }

    def serve(project: QuotaTreeNode, guaranteed: bool, guest: bool) -> Iterator[SchedulingRequest]:
        requests, left[project] = left[project], []
        for request in requests:
            charge = pool.shapes.size(request.wanted).charge
            if request.guest != guest or (guaranteed and not project.has_guarantee_for(charge)):
                left[project].append(request)
                continue
            for branch in project.chain:
                branch.load += charge
            yield request

    for phase in (True, False), (False, False), (False, True):
        projects = {project: (min(rest).id, serve(project, *phase)) for project, rest in left.items() if rest}
        order += [request.id for request in in_turn(pool, projects)]
    for branch, load in loads.items():
        branch.load = load
    return order


def _standing(branch: QuotaTreeNode, oldest: int) -> tuple[int, float, int]:
    return branch.load - branch.share, branch.recent_borrowing and branch.has_borrowed, oldest


places = queue_order  # MOVED
