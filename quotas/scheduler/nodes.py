"""A pool's nodes, indexed by the room that they have."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from quotas.scheduler.resources import NOTHING, Resources
from quotas.scheduler.shared_gpus import SharedGpu
from quotas.scheduler.work import NEW_NODE, Allocation, Hold, SchedulingRequest

_IndexKey = tuple[int, int, int, int]  # a node's GPUs, CPU and memory, and then its number


@dataclass(slots=True, eq=False)
class NodeState:
    """A node's free room is kept for now and for later, so that what a victim frees is handed out only once."""

    name: str
    capacity: Resources  # with its unhealthy devices, since it decides what could ever run
    offered: Resources  # its capacity, less its unhealthy devices and what other people's pods take
    usable: bool = True
    unhealthy: Resources = NOTHING
    domains: tuple[str, ...] = field(default=(), kw_only=True)  # its label for each level of the topology, or ""
    gpu_memory: int = field(default=0, kw_only=True)  # of each of its GPUs; 0 if unknown

    exists: bool = field(init=False)  # False for a node that an autoscaler could add
    number: int = field(default=0, init=False)  # breaks ties
    free: Resources = field(init=False)
    free_later: Resources = field(init=False)  # once stopping work has gone and nominated work has started
    room: Resources = field(init=False)  # what new work may take: the lesser of `free` and `free_later`
    pinned: Resources = field(default=NOTHING, init=False)  # by uncharged work that cannot be preempted
    kept_for_uncharged: Resources = field(default=NOTHING, init=False)  # for such work that can, and is yet to start
    allocations: dict[int, Allocation] = field(default_factory=dict, init=False, repr=False)
    shared_gpus: dict[SharedGpu, None] = field(default_factory=dict, init=False, repr=False)  # a set with an order
    hold: Hold | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.exists = not self.name.startswith(NEW_NODE)
        self.free = self.free_later = self.room = self.offered

    def admits(self, request: SchedulingRequest) -> bool:
        return self.usable and (self.name if self.exists else NEW_NODE) not in request.avoid


def _key(room: Resources, node: NodeState) -> _IndexKey:
    return room[0], room[1], room[2], node.number


class NodeIndex(dict[str, NodeState]):
    """Nodes by name. Sorted lists beside that find the fullest node that fits without a scan."""

    def __init__(self, nodes: Iterable[NodeState] = ()) -> None:
        self._by_number = sorted(nodes, key=lambda node: (len(node.name), node.name))
        super().__init__((node.name, node) for node in self._by_number)
        for number, node in enumerate(self._by_number):
            node.number = number
        usable = [node for node in self._by_number if node.usable]
        self._existing: list[_IndexKey] = sorted(_key(node.room, node) for node in usable if node.exists)
        self._to_come: list[_IndexKey] = sorted(_key(node.room, node) for node in usable if not node.exists)
        self._freeing: list[_IndexKey] = []  # the nodes that will have more room later than now, by `free_later`
        self.idle_gpus = sum(max(node.room.gpus, 0) for node in usable)

    def adjust(self, node: NodeState, now: Resources, later: Resources) -> None:
        """Adds to what the node has free now and later, and moves it in the sorted lists."""
        old_room = node.room
        is_steady = now is later and node.free == node.free_later
        if node.free_later != old_room:
            del self._freeing[bisect_left(self._freeing, _key(node.free_later, node))]
        node.free += now
        if is_steady:
            node.free_later = node.room = node.free
        else:
            node.free_later += later
            node.room = node.free.at_most(node.free_later)
            if node.free_later != node.room:
                insort(self._freeing, _key(node.free_later, node))
        if node.usable and node.room != old_room:
            keys = self._existing if node.exists else self._to_come
            del keys[bisect_left(keys, _key(old_room, node))]
            insort(keys, _key(node.room, node))
            self.idle_gpus += max(node.room.gpus, 0) - max(old_room.gpus, 0)

    @property
    def most_gpus(self) -> int:
        """The most GPUs that any one node has room for."""
        on_existing = self._existing[-1][0] if self._existing else 0
        on_new = self._to_come[-1][0] if self._to_come else 0
        return max(on_existing, on_new, 0)

    @property
    def most_gpus_later(self) -> int:
        """Like `most_gpus`, once stopping work has gone."""
        return max(self.most_gpus, self._freeing[-1][0]) if self._freeing else self.most_gpus

    @property
    def are_freeing(self) -> bool:
        """Whether any node will have more room once its stopping work has gone."""
        return bool(self._freeing)

    def with_room_for(self, needed: Resources, *, later: bool = False) -> Iterator[NodeState]:
        """The fullest first, and nodes that do not exist yet last.

        With `later`, it yields the existing nodes that have room now or once stopping work has gone, in no order.
        """
        gpus, cpu, memory, extras = needed
        for keys in self._existing, self._freeing if later else self._to_come:
            first = bisect_left(keys, (gpus,)) if gpus else 0
            for index in range(first, len(keys)):
                _, free_cpu, free_memory, number = keys[index]
                if cpu <= free_cpu and memory <= free_memory:
                    node = self._by_number[number]
                    if not extras or needed.fits_in(node.free_later if keys is self._freeing else node.room):
                        yield node

    def one_of_each_room(self, needed: Resources, request: SchedulingRequest) -> Iterator[NodeState]:
        """The existing nodes that a worker may use, the fullest first. Of those with the same room, only the first."""
        gpus, cpu, memory, extras = needed
        keys = self._existing
        index = bisect_left(keys, (gpus,)) if gpus else 0
        while index < len(keys):
            free_gpus, free_cpu, free_memory, number = keys[index]
            index += 1
            if free_cpu < cpu:
                index = bisect_left(keys, (free_gpus, cpu), index)
            elif free_memory >= memory:
                node = self._by_number[number]
                if node.admits(request) and (not extras or needed.fits_in(node.room)):
                    yield node
                    if not node.hold:  # a held node cannot stand for the others
                        index = bisect_left(keys, (free_gpus, free_cpu, free_memory + 1), index)

    def count_with_gpus(self, gpus: int) -> int:
        """How many existing nodes have at least that many GPUs free."""
        return len(self._existing) - bisect_left(self._existing, (gpus,))

    def emptiest_first(self) -> Iterator[NodeState]:
        return (self._by_number[number] for _, _, _, number in reversed(self._existing))

    def hosting(self, allocations: Iterable[Allocation]) -> list[NodeState]:
        """The allocations' nodes, once each, without those that have left the pool."""
        names = dict.fromkeys(name for allocation in allocations for name in allocation.nodes)
        return [self[name] for name in names if name in self]
