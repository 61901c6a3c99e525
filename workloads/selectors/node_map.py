"""A pool's nodes: who holds their GPUs, and why the rest are free."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

from quotas.models import Node, Pool, Window
from quotas.models.windows import NodeConditions
from quotas.scheduler.limits import fits_limits
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState
from quotas.selectors.unmanaged_pods import unmanaged_pods_on
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.models import Activity
from workloads.models.attempts import SIZE_FIELDS, attempt_size
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot


class Use(StrEnum):
    WORK = "work"
    FOREIGN = "foreign"  # pods that are not Turnwell's, in no project's namespace
    HELD = "held"  # for work that waits
    STRANDED = "stranded"
    FREE = "free"
    OUT = "out"  # on a node that takes no work


@dataclass(slots=True)
class Part:
    """Of a node, in its pool's unit. All the work there that the reader may not see is one part, with no names."""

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


def build_node_map(principal: Principal, pool: Pool) -> NodeMap:
    glance, conditions = AggregatePoolSnapshot(pool), NodeConditions()
    state, nodes = glance.state, []
    rows = sorted(
        pool.nodes.only("name", "cluster", "pool", "ready", "cordoned", "taints", "foreign_pods"), key=_naturally
    )
    work = _work_on(principal, pool, state)
    for pod in unmanaged_pods_on(rows, Scope.objects.filter(quotas__pool=pool).exclude(namespace="")):
        is_seen = principal.can(Permission.VIEW, pod.project)
        work[pod.node].append(Part(Use.WORK, pod.resources.gpus, pod.project.name if is_seen else None))
    # What one worker needs, of the requests that only room keeps waiting.
    needs = (state.shapes.units_in(size.per_worker) for project, size in glance.waiting if fits_limits(project, size))
    smallest = min(filter(None, needs), default=0)
    for row in rows:
        if node := state.nodes.get(row.name):
            condition = conditions.condition_for(row)
            condition = "out until old pods are gone" if condition == "ready" and not node.usable else condition
            hidden = Part(Use.WORK, sum(part.amount for part in work[node.name] if not part.project))
            parts = [part for part in work[node.name] if part.project]
            parts += [part for part in (hidden, *_rest_of(state, node, smallest)) if part.amount > 0]
            nodes.append(MappedNode(node.name, condition, conditions.window_for(row), node.capacity, parts))
    return NodeMap(state.shapes.unit, nodes)


def _work_on(principal: Principal, pool: Pool, state: PoolState) -> defaultdict[str, list[Part]]:
    seen = dict(Scope.objects.allowing(principal, Permission.VIEW).values_list("pk", "name"))
    busy = dict(Activity.objects.fresh().filter(attempt__pool=pool).values_list("pk", "busy"))
    rows = pool.attempts.filter(ended_at=None).order_by("pk")
    work = defaultdict[str, list[Part]](list)
    for pk, project, key, name, *sizes in rows.values_list(
        "pk", "project", "workload__key", "workload__name", *SIZE_FIELDS
    ):
        size, nodes = attempt_size(*sizes), tuple(sizes[0])
        for node in dict.fromkeys(nodes):
            amount = state.shapes.units_in(size.on_node(nodes, node))
            if project in seen:
                work[node].append(Part(Use.WORK, amount, seen[project], key, name, busy.get(pk)))
            else:
                work[node].append(Part(Use.WORK, amount))
    return work


def _naturally(node: Node) -> tuple[str, int, str]:
    """node-2 comes before node-10."""
    stem = node.name.rstrip("0123456789")
    return stem, len(node.name) - len(stem), node.name


def _rest_of(state: PoolState, node: NodeState, smallest_waiting: int) -> list[Part]:
    units_in = state.shapes.units_in
    foreign, free = Part(Use.FOREIGN, units_in(node.capacity - node.offered)), max(0, units_in(node.free))
    if not node.usable:
        return [foreign, Part(Use.OUT, free)]
    room = node.room - node.hold.size.on_node(node.hold.nodes, node.name) if node.hold else node.room
    unheld = max(0, units_in(room))
    # With their usual part of the node's CPU and memory.
    usable = (
        min(unheld, state.shapes.size(ResourceRequest(int(state.shapes.has_gpus))).per_worker.copies_in(room))
        if unheld
        else 0
    )
    if unheld < smallest_waiting <= units_in(node.capacity):
        usable = 0
    return [foreign, Part(Use.HELD, free - unheld), Part(Use.STRANDED, unheld - usable), Part(Use.FREE, usable)]


map_of = build_node_map  # MOVED
