"""Work as the scheduler sees it: waiting, running, or with room set aside for it."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from quotas.scheduler.resources import ResourceRequest, Size

if TYPE_CHECKING:
    from quotas.scheduler.shared_gpus import SharedGpu

NEW_NODE = "(new node)"  # stands for a node that an autoscaler has yet to add
# A shared GPU on such a node gets an index from this on that is unique in its pool, since it may end up on any node.
FIRST_UNBOUND_GPU_INDEX = 1000
MANY_PREEMPTIONS = 3  # after this many, a request is `often_preempted`
REST_AFTER_MOVE_SECONDS = 3600  # doubles with every further move of the same workload
_MAX_DOUBLINGS = 12
_NODES_NAMED = 3

Arrival = tuple[int, int]  # the least is the oldest, and no two requests have the same


def format_node_names(nodes: Iterable[str]) -> str:
    names = list(dict.fromkeys(nodes))
    named = ", ".join(names[:_NODES_NAMED])
    return f"{named} and {len(names) - _NODES_NAMED} more" if len(names) > _NODES_NAMED else named


class SchedulingRequest(NamedTuple):
    """A workload that wants room in a pool."""

    id: int
    project: int
    wanted: ResourceRequest
    priority: int = 0
    preemptible: bool = True
    avoid: frozenset[str] = frozenset()  # nodes that it may not use; NEW_NODE means all that do not exist yet
    time_left: float = inf  # of its time limit
    since: float = 0  # when it last entered the queue
    guest: bool = False  # it may only take what is idle, as when it prefers another pool
    # It was preempted MANY_PREEMPTIONS times, or once before it had even started. That narrows its own rights to
    # preempt, so that two requests cannot displace each other for ever.
    often_preempted: bool = False
    person: int = 0  # whose turn it takes: its requester, or the person who answers for that service account
    moves: int = 0  # how many times it has been moved
    arrived_after: int = 0  # for a step that has waited for other work: the newest id at the end of that wait

    @property
    def node_rules(self) -> tuple[frozenset[str], str]:
        """What decides, beside its size, on which nodes it can run."""
        return self.avoid, self.wanted.within

    @property
    def arrival(self) -> Arrival:
        """A lower id is older, except that a step gains no age while it waits for other work."""
        return (self.arrived_after, self.id) if self.arrived_after else (self.id, 0)


@dataclass(slots=True)
class Allocation:
    """The room and quota that an attempt takes, from its admission until it has ended."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]
    started_at: float = 0
    ends_by: float = inf
    stopping: bool = False
    grace_period: float = 0
    moves_to: tuple[str, ...] = ()  # while it stops in order to be moved, the nodes on which room is kept for it
    gpu_index: int | None = None  # for a part, which of its node's shared GPUs it is on
    moves_to_gpu: int | None = None  # the same, on the node that it moves to
    gpu: "SharedGpu | None" = field(default=None, compare=False, repr=False)  # set by the pool, from `gpu_index`
    sharers: tuple["Allocation", ...] = ()  # while victims are sought, one allocation stands for these sharers of a GPU

    @property
    def movable_at(self) -> float:
        """A workload that has been moved is left alone for a time, so that moves do not hit it again and again."""
        moves = self.request.moves
        if not moves:
            return -inf
        return self.started_at + (REST_AFTER_MOVE_SECONDS << min(moves - 1, _MAX_DOUBLINGS))


@dataclass(slots=True)
class Nomination:
    """Room that is kept for a request while its victims stop, like a pod's `nominatedNodeName`."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]
    # The holds that the request will backfill once it starts, as things stood when it was nominated.
    backfilled_holds: frozenset[int] = frozenset()
    gpu_index: int | None = None  # for a part


@dataclass(slots=True)
class Hold:
    """Nodes and quota that are left to come free for a large request, the holder."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]  # for its workers only: a launcher takes what is left
    backfilled: set[int] = field(default_factory=set)  # work that uses the held room until the holder can start
    granted_at: float = 0


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Requests of one project that are alike, the oldest first. If the first cannot start, none of them can."""

    size: Size
    is_large: bool  # so that small work could starve it
    requests: list[SchedulingRequest] = field(default_factory=list)
    by_person: dict[int, list[SchedulingRequest]] = field(default_factory=dict)  # the same requests, in the same order


_ARRIVAL = attrgetter("arrival")


def insert_by_age(requests: list[SchedulingRequest], request: SchedulingRequest) -> None:
    """Nearly every request is the youngest when it comes, which needs no search."""
    if requests and request.arrival < requests[-1].arrival:
        insort(requests, request, key=_ARRIVAL)
    else:
        requests.append(request)


def remove_by_age(requests: list[SchedulingRequest], request: SchedulingRequest) -> None:
    del requests[0 if requests[0] is request else bisect_left(requests, request.arrival, key=_ARRIVAL)]
