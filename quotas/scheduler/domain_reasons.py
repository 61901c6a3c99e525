"""Why a gang with `within` could never start in a pool, or cannot start now."""

from collections.abc import Collection

from quotas.scheduler.gpu_limits import nodes_short_of_memory
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.pinned_work import needs_spare_room
from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import level_name, workers_held
from quotas.scheduler.work import NEW_NODE, SchedulingRequest
from turnwell.quantities import format_count


def never_within_reason(pool: PoolState, request: SchedulingRequest, size: Size) -> str:
    """Empty unless `within` keeps the request from starting even in an empty pool."""
    topology = pool.topology
    within = request.wanted.within
    if not topology:
        return (
            f"Pool {pool.name} has no topology, so it cannot keep work within '{within}'. Leave `within` out, or ask "
            "an administrator to give the pool its levels."
        )
    if not topology.knows(within):
        return f"Pool {pool.name} has no level '{within}'. Name one of its levels: {', '.join(topology.levels)}."
    if not topology.applies_to(size) or not pool.nodes:
        return ""
    short = nodes_short_of_memory(pool, request.wanted)
    hosts = (node for node in pool.nodes.values() if (node.name if node.exists else NEW_NODE) not in short)
    rooms = {node: node.capacity for node in hosts}
    if needs_spare_room(pool, request, size):
        rooms = {node: pool.shapes.spare_in(room) for node, room in rooms.items()}
    most = topology.most_workers(within, rooms, size)
    if most >= size.workers:
        return ""

    name = level_name(within)
    if most or any(topology.domain_of(node, within) for node in pool.nodes.values()):
        beside = " beside the launcher" if size.launcher else ""
        workers = format_count(most, "worker")
        reason = f"The largest {name} of {pool.name} holds {workers} of this size{beside}, not {size.workers}."
    else:
        reason = f"No node of {pool.name} has the label {within}."
    if not all(node.exists for node in rooms) and not topology.can_add_nodes_within(within):
        reason += f" An autoscaler cannot choose a new node's {name}, so only the nodes that exist count."
    wider_levels = reversed(topology.levels[: topology.depth_of(within) - 1])
    wider = next((level for level in wider_levels if topology.most_workers(level, rooms, size) >= size.workers), None)
    remedies = [f"ask for {most} or fewer"] if most else []
    remedies += [f"use `within: {wider}`"] if wider else []
    advice = f"{', '.join(remedies)}, or leave `within` out" if remedies else "leave `within` out"
    return f"{reason} {advice[0].upper()}{advice[1:]}."


def lack_of_domain_reason(pool: PoolState, request: SchedulingRequest, size: Size, nodes: Collection[NodeState]) -> str:
    """Empty unless the gang would fit on those nodes now, but for `within`."""
    topology = pool.topology
    within = topology.rule_for(request, size)
    if not within:
        return ""
    rooms = {node: node.room for node in nodes}
    most = topology.most_workers(within, rooms, size)
    if most >= size.workers or workers_held(rooms.values(), size) < size.workers:
        return ""
    name = level_name(within)
    gpus = {node: max(node.room.gpus, 0) for node in nodes}
    most_gpus = max((sum(group.values()) for group in topology.by_domain(within, gpus).values()), default=0)
    if topology.can_add_nodes_within(within):
        most_gpus += sum(count for node, count in gpus.items() if not node.exists)
    if size.workers > 1 and most_gpus < size.gpus:
        free = f"{pool.shapes.counted(sum(gpus.values()))} are free in {pool.name}"
        shown = pool.shapes.shown
        return f"{free}, but no {name} has more than {shown(most_gpus)}; this needs {shown(size.gpus)} in one."
    beside = " beside its launcher" if size.launcher else ""
    return (
        f"It must lie within one {name}, and none has room for more than {most} of its {size.workers} workers{beside}."
    )
