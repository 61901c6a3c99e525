"""A pool's nodes, kept in order of the room that they have."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from quotas.scheduler.resources import Resources
from quotas.scheduler.work import NEW_NODE, Allocation, Hold, SchedulingRequest


@dataclass(slots=True, eq=False)
class NodeState:
    name: str
    capacity: Resources
    offered: Resources  # its capacity, less what others' pods take
    usable: bool = True

    exists: bool = field(init=False)
    number: int = field(default=0, init=False)  # breaks ties
    free: Resources = field(init=False)  # now
    later: Resources = field(init=False)  # once what is stopping has gone and claimants have started
    room: Resources = field(init=False)  # what new work may take: the lesser of those two
    allocations: dict[int, Allocation] = field(default_factory=dict, init=False, repr=False)
    hold: Hold | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.exists = not self.name.startswith(NEW_NODE)
        self.free = self.later = self.room = self.offered

    def admits(self, request: SchedulingRequest) -> bool:
        return self.usable and (self.name if self.exists else NEW_NODE) not in request.avoid

    tenants = property(lambda self: self.allocations)  # MOVED


class Nodes(dict[str, NodeState]):
    def __init__(self, nodes: Iterable[NodeState] = ()) -> None:
        self._numbered = sorted(nodes, key=lambda node: (len(node.name), node.name))
        super().__init__((node.name, node) for node in self._numbered)
        for number, node in enumerate(self._numbered):
            node.number = number
        usable = [node for node in self._numbered if node.usable]
        self._present = sorted((*node.room, node.number) for node in usable if node.exists)
        self._to_come = sorted((*node.room, node.number) for node in usable if not node.exists)
        self._freeing: list[tuple[int, int, int, int]] = []  # those that will have more room later than now
        self.idle_gpus = sum(max(node.room.gpus, 0) for node in usable)

    def adjust(self, node: NodeState, now: Resources, later: Resources) -> None:
        """Adds to what the node has free now, and later."""
        before, is_steady = node.room, now is later and node.free == node.later
        if node.later != before:
            del self._freeing[bisect_left(self._freeing, (*node.later, node.number))]
        node.free += now
        if is_steady:
            node.later = node.room = node.free
        else:
            node.later += later
            node.room = node.free.at_most(node.later)
            if node.later != node.room:
                insort(self._freeing, (*node.later, node.number))
        if node.usable and node.room != before:
            order = self._present if node.exists else self._to_come
            del order[bisect_left(order, (*before, node.number))]
            insort(order, (*node.room, node.number))
            self.idle_gpus += max(node.room.gpus, 0) - max(before.gpus, 0)

    @property
    def most_gpus(self) -> int:
        """The most that any one node has room for."""
        return max(self._present[-1][0] if self._present else 0, self._to_come[-1][0] if self._to_come else 0, 0)

    @property
    def are_freeing(self) -> bool:
        return bool(self._freeing)

    def with_room_for(self, each: Resources, *, later: bool = False) -> Iterator[NodeState]:
        """The fullest first, and nodes that do not exist yet last. Or, in no order, those that will have it `later`."""
        gpus, cpu, memory = each
        for order in self._present, self._freeing if later else self._to_come:
            for index in range(bisect_left(order, (gpus,)) if gpus else 0, len(order)):
                _, free_cpu, free_memory, number = order[index]
                if cpu <= free_cpu and memory <= free_memory:
                    yield self._numbered[number]

    def emptiest(self) -> Iterator[NodeState]:
        return (self._numbered[entry[3]] for entry in reversed(self._present))
