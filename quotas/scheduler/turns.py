"""Whose request goes next inside a project: by priority, then the person who holds least there, then by age.

Of two people who hold equally much, the one whose work started longer ago goes first. Otherwise a long queue would win
every tie by its age, as it would in a project that has room for only one workload at a time.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Arrival, EquivalenceClass, Hold, SchedulingRequest

TurnKey = tuple[int, int, float, Arrival]  # the least goes first: priority, the person's load and last start, and age


def turn_key(pool: PoolState, request: SchedulingRequest) -> TurnKey:
    load = pool.branches[request.project].person_loads.get(request.person, 0)
    return -request.priority, load, _last_started(pool, request), request.arrival


def may_pass_teammate(pool: PoolState, request: SchedulingRequest, hold: Hold) -> bool:
    """Whether it is the request's turn before that of its project's holder.

    Each person may pass a hold once. A stream of small work from a teammate could otherwise starve the holder.
    """
    holder = hold.request
    if request.person == holder.person or request.guest or _last_started(pool, request) >= hold.granted_at:
        return False
    return turn_key(pool, request) < turn_key(pool, holder)


def has_teammates_waiting(project: QuotaTreeNode) -> bool:
    return len({person for peers in project.equivalence_classes.values() for person in peers.by_person}) > 1


def in_turn(pool: PoolState, classes: list[EquivalenceClass]) -> Iterator[tuple[EquivalenceClass, SchedulingRequest]]:
    """Yields the request whose turn it is, again and again, from among the classes of one project.

    If a request is still queued when the next one is asked for, its person's other requests of that class are left out.
    The order is right for as long as none of the project's work is preempted.
    """
    heap = [
        (turn_key(pool, requests[0]), index, person)
        for index, peers in enumerate(classes)
        for person, requests in peers.by_person.items()
    ]
    heapify(heap)
    while heap:
        key, index, person = heap[0]
        peers = classes[index]
        requests = peers.by_person.get(person)
        if not requests:
            heappop(heap)
            continue
        present_key = turn_key(pool, requests[0])
        if present_key != key:  # the person's work has started since
            heapreplace(heap, (present_key, index, person))
            continue
        queued_count = len(peers.requests)
        yield peers, requests[0]
        if len(peers.requests) == queued_count:
            heappop(heap)


def first_in_turn_within(pool: PoolState, peers: EquivalenceClass, seconds: float) -> SchedulingRequest | None:
    """Of the class's requests whose time limit ends within that time, the one whose turn it is."""
    firsts = (next((one for one in line if one.time_left <= seconds), None) for line in peers.by_person.values())
    return min(filter(None, firsts), key=lambda request: turn_key(pool, request), default=None)


class ImaginedTurns:
    """The turns in one project if there were room for all its requests. It leaves the pool as it is."""

    def __init__(self, pool: PoolState, requests: Iterable[SchedulingRequest]) -> None:
        self.pool = pool
        self.unserved = sorted(requests, key=lambda request: (-request.priority, request.arrival))
        self._standings: dict[int, tuple[int, float]] = {}  # by person: the load and the last start

    def serve(self, is_eligible: Callable[[SchedulingRequest], bool]) -> Iterator[SchedulingRequest]:
        """Yields the requests that are eligible when their turn comes. The others stay in `unserved`."""
        lines: dict[int, deque[SchedulingRequest]] = {}
        for request in self.unserved:
            if request.person not in lines:
                lines[request.person] = deque()
            lines[request.person].append(request)
        self.unserved = []
        heap = [(self._key(line[0]), line) for line in lines.values()]
        heapify(heap)
        while heap:
            line = heap[0][1]
            request = line.popleft()
            if is_eligible(request):
                load, _ = self._standings[request.person]
                self._standings[request.person] = load + self.pool.shapes.size(request.wanted).weight, inf
                yield request
            else:
                self.unserved.append(request)
            if not line:
                heappop(heap)
            elif len(heap) > 1:
                heapreplace(heap, (self._key(line[0]), line))

    def _key(self, request: SchedulingRequest) -> TurnKey:
        if request.person not in self._standings:
            _, load, last_started, _ = turn_key(self.pool, request)
            self._standings[request.person] = load, last_started
        return -request.priority, *self._standings[request.person], request.arrival


def _last_started(pool: PoolState, request: SchedulingRequest) -> float:
    return pool.last_started.get((request.project, request.person), -inf)
