"""Work as the scheduler sees it: waiting, running, or with room set aside for it. Times are in seconds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from quotas.scheduler.resources import ResourceRequest, Size

NEW_NODE = "(new node)"  # stands for a node that an autoscaler has yet to add
MANY_PREEMPTIONS = 3


def format_node_names(nodes: Iterable[str]) -> str:
    names = list(dict.fromkeys(nodes))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


class SchedulingRequest(NamedTuple):
    id: int  # a lower id is older
    project: int
    wanted: ResourceRequest
    priority: int = 0
    preemptible: bool = True
    avoid: frozenset[str] = frozenset()  # nodes that it may not use; NEW_NODE means all that do not exist yet
    time_left: float = inf  # of its time limit
    since: float = 0  # when it last entered the queue
    guest: bool = False  # it prefers another pool, so here it may only take what is idle
    often_preempted: bool = False  # OFTEN times, or once before it had even started


@dataclass(slots=True)
class Allocation:
    """What an attempt holds, from admission until it has ended."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]
    started_at: float = 0
    ends_by: float = inf
    stopping: bool = False
    grace_period: float = 0


@dataclass(slots=True)
class Nomination:
    """Room that is kept for a request while other work stops."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]
    backfilled_holds: frozenset[int] = (
        frozenset()
    )  # the holds that could take it back, as things stood when it was made

    lenders = property(lambda self: self.backfilled_holds)  # MOVED


@dataclass(slots=True)
class Hold:
    """Nodes and quota that are left to come free for a large request."""

    request: SchedulingRequest
    size: Size
    nodes: tuple[str, ...]  # its workers' only: a launcher takes what is left
    backfilled: set[int] = field(default_factory=set)  # work that runs on them until the holder can start

    loans = property(lambda self: self.backfilled)  # MOVED


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Requests of one project that are alike, the oldest first. What is true of the first is true of them all."""

    size: Size
    requests: list[SchedulingRequest]


listed = format_node_names  # MOVED

OFTEN = MANY_PREEMPTIONS  # MOVED

Request = SchedulingRequest  # MOVED
