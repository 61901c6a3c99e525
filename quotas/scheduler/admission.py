"""One pass over a pool's queue."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from quotas.scheduler.limits import why_never, why_over_quota, within_guarantee
from quotas.scheduler.placement import place, why_no_room
from quotas.scheduler.state import Holding, PoolState, Request


@dataclass(slots=True)
class Decisions:
    """Both are keyed by request id. Every request is in one of them."""

    starts: dict[int, Holding] = field(default_factory=dict)
    waits: dict[int, str] = field(default_factory=dict)


def schedule(pool: PoolState, queue: Iterable[Request]) -> Decisions:
    """Starts what can start, and updates `pool` to match."""
    return _Pass(pool).run(list(queue))


def _likeness(request: Request) -> object:
    """Requests that are alike in this get the same answer from the same state."""
    return request.project, request.wanted, request.preemptible, request.avoid


class _Pass:
    def __init__(self, pool: PoolState) -> None:
        self.pool = pool
        self.decisions = Decisions()
        # Room only shrinks during a pass, so what did not fit once is not tried again.
        self.blocked: set[object] = set()

    def run(self, queue: list[Request]) -> Decisions:
        queue.sort(key=lambda request: (-request.priority, request.id))
        self.take_turns(queue, borrowing=False)
        self.take_turns(queue, borrowing=True)
        # Reasons come last, so that their numbers count what this pass has started.
        reasons: dict[object, str] = {}
        for request in queue:
            if request.id not in self.decisions.starts:
                if (likeness := _likeness(request)) not in reasons:
                    reasons[likeness] = self.explain(request)
                self.decisions.waits[request.id] = reasons[likeness]
        return self.decisions

    def take_turns(self, queue: list[Request], *, borrowing: bool) -> None:
        """The project furthest below its guarantee goes next, so priority never counts between projects."""
        lines: dict[int, deque[Request]] = defaultdict(deque)
        for request in queue:
            if request.id not in self.decisions.starts and request.project in self.pool.branches:
                lines[request.project].append(request)

        def turn(project: int) -> tuple[int, int, int]:
            branch = self.pool.branches[project]
            return branch.used - branch.guaranteed, lines[project][0].id, project

        turns = sorted(turn(project) for project in lines)
        while turns:
            *_, project = heapq.heappop(turns)
            self.try_to_start(lines[project].popleft(), borrowing=borrowing)
            if lines[project]:
                heapq.heappush(turns, turn(project))

    def try_to_start(self, request: Request, *, borrowing: bool) -> None:
        pool, size = self.pool, self.pool.shapes.size(request.wanted)
        if _likeness(request) in self.blocked:
            return
        if not borrowing and not within_guarantee(pool.branches[request.project], size):
            return
        nodes = None if why_over_quota(pool, request, size) else place(pool, request, size)
        if nodes is None:
            self.blocked.add(_likeness(request))
            return
        holding = self.decisions.starts[request.id] = Holding(request.project, size, nodes, request.preemptible)
        pool.hold(holding)

    def explain(self, request: Request) -> str:
        if impossible := why_never(self.pool, request):
            return impossible.reason
        size = self.pool.shapes.size(request.wanted)
        return why_over_quota(self.pool, request, size) or why_no_room(self.pool, request, size)
