"""Queued requests that share a limit, which goes to them in their order.

A request that does not fit what is left is passed over. What is left only shrinks, so once one request has been passed
over, so are all later ones that are alike. Handing the limit out therefore costs by the limit's size and by the kinds
of request, and not by the length of the queue.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heapreplace
from typing import NamedTuple

from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.work import Arrival, SchedulingRequest


class Candidate(NamedTuple):
    """A queued request that has nodes which it may use. Candidates sort in the order in which they get a limit."""

    rank: tuple[bool, int, Arrival]
    request: SchedulingRequest
    usage: float  # what budgets and personal limits count: its GPUs, or its part of one
    project_path: str

    @classmethod
    def of(cls, request: SchedulingRequest, shapes: NodeShapes, project_path: str, *, is_reserved: bool) -> "Candidate":
        """Those with a nomination or a hold go first, then by priority, and then by age."""
        usage = shapes.usage_of(shapes.size(request.wanted))
        return cls((not is_reserved, -request.priority, request.arrival), request, usage, project_path)


class LimitChanges(NamedTuple):
    passed: list[Candidate]  # since the limit was last handed out
    blocked: list[Candidate]  # which had passed until now


class OrderedLimit:
    def __init__(self) -> None:
        self.passed: dict[int, Candidate] = {}  # by request id
        self._alike: dict[Hashable, list[Candidate]] = {}
        self._reasons: dict[Hashable, str] = {}

    def __bool__(self) -> bool:
        return bool(self._alike)

    def add(self, candidate: Candidate) -> None:
        insort(self._alike.setdefault(_kind_of(candidate), []), candidate)

    def remove(self, candidate: Candidate) -> None:
        """Does nothing for a candidate that was never added."""
        kind = _kind_of(candidate)
        alike = self._alike.get(kind, [])
        index = bisect_left(alike, candidate)
        if alike[index : index + 1] == [candidate]:
            del alike[index]
            if not alike:
                del self._alike[kind]
        self.passed.pop(candidate.request.id, None)

    def blocking_reason(self, candidate: Candidate) -> str:
        return "" if candidate.request.id in self.passed else self._reasons.get(_kind_of(candidate), "")

    def hand_out(self, take: Callable[[Candidate], str]) -> LimitChanges:
        """`take` counts a candidate against the limit, or else returns why it does not fit."""
        passed = {}
        self._reasons = {}
        heap = [(alike[0], 0, alike) for alike in self._alike.values()]
        heapify(heap)
        while heap:
            candidate, index, alike = heap[0]
            reason = take(candidate)
            if reason:
                self._reasons[_kind_of(candidate)] = reason
            else:
                passed[candidate.request.id] = candidate
            if reason or index + 1 == len(alike):
                heappop(heap)
            else:
                heapreplace(heap, (alike[index + 1], index + 1, alike))
        changes = LimitChanges(
            passed=[candidate for key, candidate in passed.items() if key not in self.passed],
            blocked=[candidate for key, candidate in self.passed.items() if key not in passed],
        )
        self.passed = passed
        return changes


def _kind_of(candidate: Candidate) -> Hashable:
    """The time limit matters only to work that cannot be preempted, which may outlast a loan."""
    request = candidate.request
    return request.project, candidate.usage, request.preemptible or request.time_left
