"""A pool as the scheduler sees it. It is updated in place as work starts and ends."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from quotas.scheduler.resources import Resources, Size, Wanted
from quotas.scheduler.sizing import Shapes


@dataclass(slots=True)
class NodeState:
    name: str
    capacity: Resources
    free: Resources
    usable: bool = True


@dataclass(slots=True, eq=False)
class Branch:
    """A department's or project's quota in this pool, and what is held under it."""

    name: str
    parent: "Branch | None" = None
    guaranteed: int = 0
    limit: int | None = None
    weight: float = 1
    rank: int = 0
    used: int = 0
    unpreemptible: int = 0  # the part of `used` that can never be taken back
    uncharged: Resources = field(default_factory=Resources)

    def upwards(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


@dataclass(frozen=True, slots=True)
class Request:
    id: int  # a lower id is older
    project: int
    wanted: Wanted
    priority: int = 0
    preemptible: bool = True
    avoid: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class Holding:
    """What an attempt holds, from admission until it has ended."""

    project: int
    size: Size
    nodes: tuple[str, ...]  # one for each worker
    preemptible: bool


class PoolState:
    def __init__(
        self,
        name: str,
        nodes: Iterable[NodeState],
        branches: dict[int, Branch],
        *,
        declared: Resources | None = None,
        uncharged_cpu: int | None = None,
        uncharged_memory: int | None = None,
    ) -> None:
        """`declared` stands for the nodes' size while none is known."""
        self.name = name
        self.nodes = {node.name: node for node in nodes}
        self.branches = branches
        self.shapes = Shapes([node.capacity for node in self.nodes.values()] or ([declared] if declared else []))
        largest = self.shapes.largest
        self.uncharged_cap = Resources(0, uncharged_cpu or largest.cpu, uncharged_memory or largest.memory)

    def hold(self, holding: Holding) -> None:
        self._account(holding, 1)

    def release(self, holding: Holding) -> None:
        self._account(holding, -1)

    def _account(self, holding: Holding, sign: int) -> None:
        size = holding.size
        for name in holding.nodes:
            if node := self.nodes.get(name):  # a node can leave the pool while it runs work
                node.free -= size.each * sign
        if project := self.branches.get(holding.project):
            if not size.charge:
                project.uncharged += size.each * (size.workers * sign)
            for branch in project.upwards():
                branch.used += size.charge * sign
                branch.unpreemptible += 0 if holding.preemptible else size.charge * sign
