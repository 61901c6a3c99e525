"""Which nodes a request gets. Those where it strands least come first, and in a tie the fullest."""

from collections.abc import Collection, Iterable
from itertools import chain, islice

from quotas.scheduler.fewest_domains import choose_nodes
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.pinned_work import is_pinned, needs_spare_room, spare_room
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.stranding import least_stranding_first
from quotas.scheduler.work import NEW_NODE, SchedulingRequest

_MAX_LAUNCHER_HOSTS_TRIED = 8


def find_placement(
    pool: PoolState, request: SchedulingRequest, size: Size, open_holds: Collection[int] = ()
) -> tuple[str, ...] | None:
    """A node for every worker and then one for the launcher, or None if the whole gang does not fit.

    Held room is left alone. The room of `open_holds` is used too, but only once all other room is.
    """
    worker_nodes = _place_workers(pool, request, size, open_holds)
    while worker_nodes and size.launcher:
        nodes = _add_launcher(pool, request, size, open_holds, worker_nodes, size.launcher)
        within = pool.topology.rule_for(request, size)
        if nodes or not within:
            return nodes
        domain = pool.topology.domain_of(pool.nodes[worker_nodes[0]], within)
        request = request._replace(
            avoid=request.avoid.union([node.name for node in domain.nodes] if domain else [NEW_NODE])
        )
        worker_nodes = _place_workers(pool, request, size, open_holds)  # in another domain
    return worker_nodes


def _add_launcher(
    pool: PoolState,
    request: SchedulingRequest,
    size: Size,
    open_holds: Collection[int],
    worker_nodes: tuple[str, ...],
    launcher: Resources,
) -> tuple[str, ...] | None:
    """The nodes of the whole gang. The workers get others if they leave the launcher no room."""

    def candidates() -> Iterable[NodeState]:
        nodes = pool.nodes.with_room_for(launcher)
        return pool.topology.nearest_first(nodes, worker_nodes, request.wanted.within) if pool.topology else nodes

    def can_host_launcher(node: NodeState, placed_workers: tuple[str, ...]) -> bool:
        hold = node.hold
        is_open = not hold or hold.request.id == request.id or hold.request.id in open_holds
        room = node.room if is_open else _unheld_part(node, node.room)
        if needs_spare_room(pool, request, size):
            room = room.at_most(spare_room(pool, node))
        return node.admits(request) and launcher.fits_in(room - size.on_node(placed_workers, node.name))

    # The launcher prefers a worker's node, since that node pulls the same image as a rule.
    preferred = (pool.nodes[name] for name in dict.fromkeys(worker_nodes))
    for node in chain(preferred, candidates()):
        if can_host_launcher(node, worker_nodes):
            return (*worker_nodes, node.name)
    # The workers have filled every node that is large enough for the launcher, so place the launcher first.
    hosts = (node for node in candidates() if can_host_launcher(node, ()))
    for node in islice(hosts, _MAX_LAUNCHER_HOSTS_TRIED):
        other_nodes = _place_workers(pool, request, size, open_holds, launcher_host=node)
        if other_nodes:
            return (*other_nodes, node.name)
    return None


def _place_workers(
    pool: PoolState,
    request: SchedulingRequest,
    size: Size,
    open_holds: Collection[int],
    launcher_host: NodeState | None = None,
) -> tuple[str, ...] | None:
    per_worker, workers, _, launcher, _ = size
    unheld_slots: list[str] = []
    held_slots: dict[NodeState, int] = {}
    # In a pool with a topology, a gang chooses among all the room that there is.
    all_slots: dict[NodeState, int] | None = {} if pool.topology.applies_to(size) else None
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
                held_slots[node] = min(copies - unheld_copies, workers)
            copies = unheld_copies
        if all_slots is not None:
            all_slots[node] = copies
            continue
        unheld_slots += [node.name] * min(copies, workers - len(unheld_slots))
        if len(unheld_slots) == workers:
            return tuple(unheld_slots)
    if all_slots is not None:
        beside = [launcher_host] if launcher_host else []
        within = request.wanted.within
        nodes = choose_nodes(pool.topology, all_slots, workers, within, last_resort=held_slots, beside=beside)
        return tuple(node.name for node in nodes) if nodes else None
    slots = unheld_slots + [node.name for node, copies in held_slots.items() for _ in range(copies)]
    return tuple(slots[:workers]) if len(slots) >= workers else None


def _nodes_in_order(pool: PoolState, request: SchedulingRequest, size: Size) -> Iterable[NodeState]:
    """Pinned work prefers nodes without GPUs, and then those that have some already, so that most nodes have none."""
    if not is_pinned(request, size):
        return least_stranding_first(pool, request, size)
    nodes = pool.nodes.with_room_for(size.per_worker)
    return sorted(nodes, key=lambda node: (not node.exists, node.capacity.gpus > 0, not node.pinned.cpu))


def _unheld_part(node: NodeState, room: Resources) -> Resources:
    return room - node.hold.size.on_node(node.hold.nodes, node.name) if node.hold else room
