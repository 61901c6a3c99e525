"""Which project goes next: at every level of the tree, the branch that is furthest below its fair share."""

from collections.abc import Iterator, Mapping
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from quotas.scheduler.preemption_rights import is_guaranteed
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.turns import ImaginedTurns
from quotas.scheduler.work import Arrival, SchedulingRequest
from turnwell.quantities import WHOLE_GPU


class QueuePhase(NamedTuple):
    """The queue is served in three phases, in the order of the constants below."""

    is_guaranteed: bool
    is_for_guests: bool


GUARANTEED_PHASE = QueuePhase(is_guaranteed=True, is_for_guests=False)
BORROWING_PHASE = QueuePhase(is_guaranteed=False, is_for_guests=False)
GUEST_PHASE = QueuePhase(is_guaranteed=False, is_for_guests=True)


class ProjectQueue(NamedTuple):
    oldest: Arrival  # breaks ties between projects
    requests: Iterator[SchedulingRequest]


def merge_in_fair_order(pool: PoolState, queues: Mapping[QuotaTreeNode, ProjectQueue]) -> Iterator[SchedulingRequest]:
    """Merges the projects' requests into one order.

    Loads are read again after every request, so whatever has been started counts against its project's next request.
    """
    if len(queues) == 1:
        [queue] = queues.values()
        return queue.requests
    pool.update_shares()
    # For every department: its children that have requests, with the arrival of the oldest request under each.
    waiting_children: dict[QuotaTreeNode, dict[QuotaTreeNode, Arrival]] = {}
    for project, (oldest, _) in queues.items():
        for branch in project.chain:
            siblings = waiting_children.setdefault(branch.parent or pool.root, {})
            siblings[branch] = min(oldest, siblings.get(branch, oldest))

    def requests_under(branch: QuotaTreeNode) -> Iterator[SchedulingRequest]:
        if branch in queues:
            return queues[branch].requests
        children = waiting_children.get(branch, {})
        return requests_under(next(iter(children))) if len(children) == 1 else merge_siblings(children)

    def merge_siblings(oldest_by_child: dict[QuotaTreeNode, Arrival]) -> Iterator[SchedulingRequest]:
        heap = [(_sort_key(child, oldest), child, requests_under(child)) for child, oldest in oldest_by_child.items()]
        heapify(heap)
        while heap:
            _, child, requests = heap[0]
            request = next(requests, None)
            if request:
                yield request
                heapreplace(heap, (_sort_key(child, oldest_by_child[child]), child, requests))
            else:
                heappop(heap)

    return requests_under(pool.root)


def queue_order(pool: PoolState) -> list[int]:
    """The ids of the whole queue, in the order in which it would be served if there were room for everything."""
    pool.update_shares()
    order = sorted(pool.nominations)
    real_loads = {branch: branch.load for branch in pool.branches.values()}
    turns = {project: ImaginedTurns(pool, _waiting_in(project)) for project in pool.waiting_projects.values()}
    shared_room = dict.fromkeys(turns, 0)  # in hundredths

    def pretend_to_start(project: QuotaTreeNode, phase: QueuePhase) -> Iterator[SchedulingRequest]:
        only_guaranteed, is_for_guests = phase

        def is_in_phase(request: SchedulingRequest) -> bool:
            if request.guest != is_for_guests:
                return False
            if not only_guaranteed:
                return True
            size = pool.shapes.size(request.wanted)
            return is_guaranteed(pool, request, size.joining() if size.gpu_part <= shared_room[project] else size)

        for request in turns[project].serve(is_in_phase):
            size = pool.shapes.size(request.wanted)
            charge = size.charge
            if size.is_part:  # It joins the GPU that was opened last, if it fits there.
                joins = size.gpu_part <= shared_room[project]
                shared_room[project] = (shared_room[project] if joins else WHOLE_GPU) - size.gpu_part
                charge = 0 if joins else charge
            for branch in project.chain:
                branch.load += charge
            yield request

    for phase in GUARANTEED_PHASE, BORROWING_PHASE, GUEST_PHASE:
        queues = {
            project: ProjectQueue(min(request.arrival for request in line.unserved), pretend_to_start(project, phase))
            for project, line in turns.items()
            if line.unserved
        }
        order += [request.id for request in merge_in_fair_order(pool, queues)]
    for branch, load in real_loads.items():
        branch.load = load
    return order


def _waiting_in(project: QuotaTreeNode) -> list[SchedulingRequest]:
    return [request for peers in project.equivalence_classes.values() for request in peers.requests]


def _sort_key(branch: QuotaTreeNode, oldest: Arrival) -> tuple[int, float, Arrival]:
    """Of two branches that are equally far from their shares, the one that has borrowed less for its weight wins."""
    return branch.load - branch.share, branch.recent_borrowing / (branch.weight or 1), oldest
