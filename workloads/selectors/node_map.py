"""Works out, for every node of a pool, who holds its GPUs and why the rest are free."""

from collections import defaultdict
from dataclasses import dataclass, replace
from enum import StrEnum

from quotas.models import Node, Pool, Window
from quotas.models.windows import NodeConditions
from quotas.scheduler.limits import fits_limits
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.slices import DeviceKind, SliceCount, SliceLayout
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import network_order
from quotas.selectors.unmanaged_pods import unmanaged_pods_on
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.quantities import WHOLE_GPU, rounded_gpus
from workloads.models import Activity
from workloads.models.attempts import SIZE_FIELDS, attempt_size
from workloads.scheduling.aggregate_snapshot import AggregatePoolSnapshot


class NodeUse(StrEnum):
    WORK = "work"
    SPARE = "spare"  # what is left of a shared GPU, which only its project can use
    FOREIGN = "foreign"  # pods that are not Turnwell's, in no project's namespace
    HELD = "held"  # for work that waits
    STRANDED = "stranded"  # free, but too few for anything that waits, or without CPU or memory to go with them
    FREE = "free"
    OUT = "out"  # on a node that takes no work
    UNHEALTHY = "unhealthy"  # the node has them, but does not offer them for now


@dataclass(slots=True)
class NodePart:
    """A part of a node, in its pool's unit. All the work that the reader may not see is one part, with no names."""

    use: NodeUse
    amount: float
    project: str | None = None
    workload: str | None = None
    name: str | None = None
    busy: float | None = None
    shared_gpu: int | None = None  # the same in the parts of one shared GPU
    slices: SliceCount | None = None  # the MIG slices or replicas that it consists of


@dataclass(frozen=True, slots=True)
class MappedNode:
    name: str
    condition: str
    window: Window | None
    capacity: Resources
    parts: list[NodePart]
    unhealthy_gpus: float  # with those on which work still runs, which `parts` counts as work
    domains: dict[str, str]  # by the levels of the pool's topology; empty where the node lacks the label

    def amount(self, use: NodeUse) -> float:
        return sum(part.amount for part in self.parts if part.use is use)


@dataclass(frozen=True)
class NodeMap:
    unit: str
    nodes: list[MappedNode]  # in network order
    slices: list[DeviceKind]  # the smallest first
    gpu_memory: list[int]  # the sizes that its whole GPUs have, where that is known


def build_node_map(principal: Principal, pool: Pool) -> NodeMap:
    snapshot = AggregatePoolSnapshot(pool)
    conditions = NodeConditions()
    state = snapshot.state
    fields = ["name", "cluster", "pool", "ready", "cordoned", "taints", "foreign_pods", "slices", "gpu_memory"]
    if state.shapes.slices:
        fields += ["offered", "unhealthy"]
    rows = [row for row in pool.nodes.only(*fields) if row.name in state.nodes]
    rows.sort(key=lambda row: (network_order(state.nodes[row.name].domains), natural_order(row)))
    work = _work_by_node(principal, pool, state)
    for pod in unmanaged_pods_on(rows, Scope.objects.filter(quotas__pool=pool).exclude(namespace="")):
        project_name = pod.project.name if principal.can(Permission.VIEW, pod.project) else None
        work[pod.node].append(NodePart(NodeUse.WORK, pod.gpus, project_name))
    smallest_waiting = _smallest_waiting_worker(snapshot)

    nodes = []
    for row in rows:
        node = state.nodes[row.name]
        condition = conditions.condition_for(row)
        if condition == "ready" and not node.usable:
            condition = "out until old pods are gone"
        hidden = NodePart(NodeUse.WORK, sum(part.amount for part in work[node.name] if not part.project))
        unnamed = [hidden, *_remaining_parts(state.shapes, node, smallest_waiting)]
        parts = [part for part in work[node.name] if part.project]
        parts += [part for part in unnamed if part.amount > 0]
        mapped = MappedNode(
            node.name,
            condition,
            conditions.window_for(row),
            node.capacity,
            parts,
            unhealthy_gpus=node.unhealthy.gpus / state.shapes.scale,
            domains=dict(zip(pool.topology, node.domains, strict=False)),
        )
        nodes.append(mapped)
    kinds = state.shapes.slices.kinds if state.shapes.slices else []
    memory_sizes = {row.gpu_memory or pool.default_gpu_memory for row in rows if not row.slices}
    return NodeMap(
        state.shapes.unit,
        nodes,
        slices=[kind for kind in kinds if kind.is_slice],
        gpu_memory=sorted(filter(None, memory_sizes or [pool.default_gpu_memory])) if state.shapes.has_gpus else [],
    )


def _smallest_waiting_worker(snapshot: AggregatePoolSnapshot) -> int:
    """Among the requests that only lack of room keeps waiting, the fewest units that one worker needs."""
    units_in = snapshot.state.shapes.units_in
    needs = (units_in(size.per_worker) for project, size in snapshot.waiting if fits_limits(project, size))
    return min(filter(None, needs), default=0)


def _work_by_node(principal: Principal, pool: Pool, state: PoolState) -> defaultdict[str, list[NodePart]]:
    """On each node the work with GPUs of its own comes first, and then each shared GPU's parts together."""
    shapes = state.shapes
    visible_projects = dict(Scope.objects.allowing(principal, Permission.VIEW).values_list("pk", "name"))
    busy = dict(Activity.objects.fresh().filter(attempt__pool=pool).values_list("pk", "busy"))
    live_attempts = pool.attempts.filter(ended_at=None).order_by("pk")
    columns = "pk", "project", "workload__key", "workload__name", "gpu_index", "gpu_part", "gpu_resource"
    work = defaultdict[str, list[NodePart]](list)
    sharers = defaultdict[tuple[str, int], list[NodePart]](list)  # by the node, and the GPU's index
    for row in live_attempts.values_list(*columns, *SIZE_FIELDS):
        attempt_id, project_id, key, name, gpu_index, gpu_part, resource, node_names, *resources = row
        size = attempt_size(node_names, *resources)
        placement = tuple(node_names)
        if shapes.slices:
            size = shapes.slices.held_by(size, placement, resource)
        for node in dict.fromkeys(placement):
            held = size.on_node(placement, node)
            amount = shapes.units_in(held) / shapes.scale if gpu_index is None else gpu_part / WHOLE_GPU
            part = NodePart(NodeUse.WORK, amount)
            if project_id in visible_projects:
                part = NodePart(NodeUse.WORK, amount, visible_projects[project_id], key, name, busy.get(attempt_id))
                if shapes.slices:
                    part.slices = _slices_in(shapes.slices, held)
            (work[node] if gpu_index is None else sharers[node, gpu_index]).append(part)
    for (node, gpu_index), parts in sorted(sharers.items()):
        work[node] += _parts_of_shared_gpu(gpu_index, parts)
    return work


def _parts_of_shared_gpu(gpu_index: int, sharers: list[NodePart]) -> list[NodePart]:
    """To a reader who may not see its project, a shared GPU is one GPU in use, like any other."""
    project = sharers[0].project
    if not project:
        return [NodePart(NodeUse.WORK, 1)]
    left = rounded_gpus(1 - sum(part.amount for part in sharers))
    parts = [*sharers, NodePart(NodeUse.SPARE, left, project)] if left > 0 else sharers
    return [replace(part, shared_gpu=gpu_index) for part in parts]


def _slices_in(layout: SliceLayout, resources: Resources) -> SliceCount | None:
    counts = layout.counts_in(resources).items()
    return next((SliceCount(kind, count) for kind, count in counts if kind.is_slice), None)


def natural_order(node: Node) -> tuple[str, int, str]:
    """Sorts node-2 before node-10."""
    stem = node.name.rstrip("0123456789")
    return stem, len(node.name) - len(stem), node.name


def _remaining_parts(shapes: NodeShapes, node: NodeState, smallest_waiting: int) -> list[NodePart]:
    """The parts of the node that no project's work holds."""
    units_in = shapes.units_in
    scale = shapes.scale
    foreign = NodePart(NodeUse.FOREIGN, units_in(node.capacity - node.unhealthy - node.offered) / scale)
    unhealthy = NodePart(NodeUse.UNHEALTHY, (node.unhealthy.gpus + min(0, node.free.gpus)) / scale)
    free = max(0, units_in(node.free))
    if not node.usable:
        return [foreign, NodePart(NodeUse.OUT, free / scale), unhealthy]
    room = node.room
    if node.hold:
        room = room - node.hold.size.on_node(node.hold.nodes, node.name)
    unheld = max(0, units_in(room))
    is_too_few = unheld < smallest_waiting <= units_in(node.capacity)
    usable = _usable_units(shapes, room) if unheld and not is_too_few else {}
    return [
        foreign,
        NodePart(NodeUse.HELD, (free - unheld) / scale),
        NodePart(NodeUse.STRANDED, (unheld - sum(usable.values())) / scale),
        *(NodePart(NodeUse.FREE, units / scale, slices=slices) for slices, units in usable.items()),
        unhealthy,
    ]


def _usable_units(shapes: NodeShapes, room: Resources) -> dict[SliceCount | None, int]:
    """A GPU is usable only together with its usual part of the node's CPU and memory. Whole ones are under None."""
    layout = shapes.slices
    if not layout:
        one_unit = shapes.size(ResourceRequest(gpus=int(shapes.has_gpus))).per_worker
        return {None: min(shapes.units_in(room), one_unit.copies_in(room))}
    smallest = shapes.size(ResourceRequest(gpus=1, is_sized_by_memory=True)).per_worker.without_extras
    left = smallest.copies_in(room) * smallest.gpus
    usable: dict[SliceCount | None, int] = {}
    for kind, count in layout.counts_in(room).items():
        units = layout.device(kind).gpus
        amount = min(count, left // units)
        left -= amount * units
        if amount:
            usable[SliceCount(kind, amount) if kind.is_slice else None] = amount * units
    return usable
