"""A pool's nodes: who holds their GPUs, and why the rest are free."""

from dataclasses import dataclass
from enum import StrEnum

from quotas.models import Node, Pool, Window
from quotas.models.windows import Conditions
from quotas.scheduler.limits import why_over_quota
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources, Wanted
from quotas.scheduler.state import PoolState
from tenants.models import Scope
from tenants.principal import Principal
from tenants.roles import Permission
from workloads.models import Activity, Workload
from workloads.running.live import LivePool


class Use(StrEnum):
    WORK = "work"
    FOREIGN = "foreign"  # pods that are not Turnwell's, in no project's namespace
    HELD = "held"  # for work that waits
    STRANDED = "stranded"
    FREE = "free"
    OUT = "out"  # on a node that takes no work


@dataclass(slots=True)
class Part:
    """Of a node, in its pool's unit. Work in a project that the reader may not see has no names."""

    use: Use
    amount: int
    project: str | None = None
    workload: str | None = None
    name: str | None = None
    busy: float | None = None


@dataclass(frozen=True, slots=True)
class MappedNode:
    name: str
    condition: str
    window: Window | None
    capacity: Resources
    parts: list[Part]

    def amount(self, use: Use) -> int:
        return sum(part.amount for part in self.parts if part.use is use)


@dataclass(frozen=True)
class NodeMap:
    unit: str
    nodes: list[MappedNode]


def map_of(principal: Principal, pool: Pool) -> NodeMap:
    state, conditions = LivePool(pool).state, Conditions()
    projects = dict(
        Scope.objects.allowing(principal, Permission.VIEW).filter(quotas__pool=pool).values_list("pk", "name")
    )
    running = Workload.objects.visible_to(principal).filter(
        pk__in=pool.attempts.filter(ended_at=None).values("workload")
    )
    named = {row[0]: row[1:] for row in running.values_list("pk", "project__name", "key", "name")}
    busy = dict(Activity.objects.fresh().filter(attempt__pool=pool).values_list("attempt__workload", "busy"))
    smallest, nodes = _smallest_waiting(state), []
    for row in sorted(pool.nodes.only("name", "cluster", "pool", "ready", "cordoned", "taints"), key=_naturally):
        if not (node := state.nodes.get(row.name)):
            continue
        parts = []
        for key, holding in node.tenants.items():
            amount = state.shapes.units_in(holding.size.on(holding.nodes, node.name))
            if key in named:
                parts.append(Part(Use.WORK, amount, *named[key], busy=busy.get(key)))
            else:
                parts.append(Part(Use.WORK, amount, projects.get(holding.request.project)))
        parts += _rest_of(state, node, smallest)
        condition = conditions.of(row)
        condition = "out until old pods are gone" if condition == "ready" and not node.usable else condition
        shown = [part for part in parts if part.amount > 0 or part.workload]
        nodes.append(MappedNode(node.name, condition, conditions.window_of(row), node.capacity, shown))
    return NodeMap(state.shapes.unit, nodes)


def _naturally(node: Node) -> tuple[str, int, str]:
    """node-2 comes before node-10."""
    stem = node.name.rstrip("0123456789")
    return stem, len(node.name) - len(stem), node.name


def _smallest_waiting(state: PoolState) -> int:
    """What one worker needs, of the requests that only room keeps waiting. 0 if there are none."""
    lines = (line for project in state.waiting.values() for line in project.lines.values())
    needs = (line.size.each for line in lines if not why_over_quota(state, line.requests[0], line.size))
    return min(filter(None, map(state.shapes.units_in, needs)), default=0)


def _rest_of(state: PoolState, node: NodeState, smallest_waiting: int) -> list[Part]:
    units_in = state.shapes.units_in
    foreign, free = Part(Use.FOREIGN, units_in(node.capacity - node.offered)), max(0, units_in(node.free))
    if not node.usable:
        return [foreign, Part(Use.OUT, free)]
    room = node.room - node.hold.size.on(node.hold.nodes, node.name) if node.hold else node.room
    unheld = max(0, units_in(room))
    # With their usual part of the node's CPU and memory.
    usable = min(unheld, state.shapes.size(Wanted(int(state.shapes.has_gpus))).each.copies_in(room)) if unheld else 0
    if unheld < smallest_waiting <= units_in(node.capacity):
        usable = 0
    return [foreign, Part(Use.HELD, free - unheld), Part(Use.STRANDED, unheld - usable), Part(Use.FREE, usable)]
