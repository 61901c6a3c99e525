"""Which nodes a request gets. The fullest nodes that fit come first, which keeps whole nodes free."""

from collections.abc import Collection, Iterable
from itertools import chain, islice

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.pinned_work import is_pinned, needs_spare_room, spare_room
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest

_MAX_LAUNCHER_HOSTS_TRIED = 8


def find_placement(
    pool: PoolState, request: SchedulingRequest, size: Size, open_holds: Collection[int] = ()
) -> tuple[str, ...] | None:
    """A node for every worker and then one for the launcher, or None if the whole gang does not fit.

    Held room is left alone. The room of `open_holds` is used too, but only once all other room is.
    """
    worker_nodes = _place_workers(pool, request, size, open_holds)
    launcher = size.launcher
    if not worker_nodes or not launcher:
        return worker_nodes

    def can_host_launcher(node: NodeState, placed_workers: tuple[str, ...]) -> bool:
        hold = node.hold
        is_open = not hold or hold.request.id == request.id or hold.request.id in open_holds
        room = node.room if is_open else _unheld_part(node, node.room)
        if needs_spare_room(pool, request, size):
            room = room.at_most(spare_room(pool, node))
        return node.admits(request) and launcher.fits_in(room - size.on_node(placed_workers, node.name))

    # The launcher prefers a worker's node, since that node pulls the same image as a rule.
    preferred = (pool.nodes[name] for name in dict.fromkeys(worker_nodes))
    for node in chain(preferred, pool.nodes.with_room_for(launcher)):
        if can_host_launcher(node, worker_nodes):
            return (*worker_nodes, node.name)
    # The workers have filled every node that is large enough for the launcher, so place the launcher first.
    hosts = (node for node in pool.nodes.with_room_for(launcher) if can_host_launcher(node, ()))
    for node in islice(hosts, _MAX_LAUNCHER_HOSTS_TRIED):
        worker_nodes = _place_workers(pool, request, size, open_holds, launcher_host=node)
        if worker_nodes:
            return (*worker_nodes, node.name)
    return None


def _place_workers(
    pool: PoolState,
    request: SchedulingRequest,
    size: Size,
    open_holds: Collection[int],
    launcher_host: NodeState | None = None,
) -> tuple[str, ...] | None:
    per_worker, workers, _, launcher = size
    unheld_slots: list[str] = []
    held_slots: list[str] = []
    is_confined = needs_spare_room(pool, request, size)
    for node in _nodes_in_order(pool, request, size):
        if request.avoid and not node.admits(request):
            continue
        room = node.room - launcher if launcher and node is launcher_host else node.room
        copies = per_worker.copies_in(room) if workers > 1 or launcher_host else 1
        if is_confined:
            spare = spare_room(pool, node)
            copies = min(
                copies, per_worker.copies_in(spare - launcher if launcher and node is launcher_host else spare)
            )
        hold = node.hold
        if hold and hold.request.id != request.id:
            unheld_copies = min(copies, per_worker.copies_in(_unheld_part(node, room)))
            if hold.request.id in open_holds:
                held_slots += [node.name] * min(copies - unheld_copies, workers)
            copies = unheld_copies
        unheld_slots += [node.name] * min(copies, workers - len(unheld_slots))
        if len(unheld_slots) == workers:
            return tuple(unheld_slots)
    slots = unheld_slots + held_slots
    return tuple(slots[:workers]) if len(slots) >= workers else None


def _nodes_in_order(pool: PoolState, request: SchedulingRequest, size: Size) -> Iterable[NodeState]:
    """Pinned work prefers nodes without GPUs, and then those that have some already, so that most nodes have none."""
    nodes = pool.nodes.with_room_for(size.per_worker)
    if not is_pinned(request, size):
        return nodes
    return sorted(nodes, key=lambda node: (not node.exists, node.capacity.gpus > 0, not node.pinned.cpu))


def _unheld_part(node: NodeState, room: Resources) -> Resources:
    return room - node.hold.size.on_node(node.hold.nodes, node.name) if node.hold else room
