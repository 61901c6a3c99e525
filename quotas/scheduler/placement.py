"""Which nodes a request gets."""

from collections.abc import Collection
from itertools import chain, islice

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest

_LAUNCHER_TRIES = 8


def find_placement(
    pool: PoolState, request: SchedulingRequest, size: Size, opened: Collection[int] = ()
) -> tuple[str, ...] | None:
    """A node for every member, or None. The fullest nodes that fit come first, which keeps whole nodes free.

    What is held is left alone, except for the holds in `opened`, which are used once all else is.
    """
    workers = _place_workers(pool, request, size, opened)
    if not workers or not (launcher := size.launcher):
        return workers

    def takes_launcher(node: NodeState, beside: tuple[str, ...]) -> bool:
        hold = node.hold
        is_open = not hold or hold.request.id == request.id or hold.request.id in opened
        room = node.room if is_open else _unheld(node, node.room)
        return node.admits(request) and launcher.fits_in(room - size.on_node(beside, node.name))

    # A worker's node comes first, since it pulls the same image as a rule.
    for node in chain(map(pool.nodes.__getitem__, dict.fromkeys(workers)), pool.nodes.with_room_for(launcher)):
        if takes_launcher(node, workers):
            return (*workers, node.name)
    # The workers have filled every node that is large enough for it, so it goes first.
    hosts = (node for node in pool.nodes.with_room_for(launcher) if takes_launcher(node, ()))
    for node in islice(hosts, _LAUNCHER_TRIES):
        if workers := _place_workers(pool, request, size, opened, launcher_on=node):
            return (*workers, node.name)
    return None


def _place_workers(
    pool: PoolState,
    request: SchedulingRequest,
    size: Size,
    opened: Collection[int],
    launcher_on: NodeState | None = None,
) -> tuple[str, ...] | None:
    each, workers = size.per_worker, size.workers
    chosen: list[str] = []
    held: list[str] = []
    for node in pool.nodes.with_room_for(each):
        if request.avoid and not node.admits(request):
            continue
        room = node.room - size.launcher if size.launcher and node is launcher_on else node.room
        copies = each.copies_in(room) if workers > 1 or launcher_on else 1
        if (hold := node.hold) and hold.request.id != request.id:
            unheld = min(copies, each.copies_in(_unheld(node, room)))
            if hold.request.id in opened:
                held += [node.name] * min(copies - unheld, workers)
            copies = unheld
        chosen += [node.name] * min(copies, workers - len(chosen))
        if len(chosen) == workers:
            return tuple(chosen)
    return tuple((chosen + held)[:workers]) if len(chosen) + len(held) >= workers else None


def _unheld(node: NodeState, room: Resources) -> Resources:
    return room - node.hold.size.on_node(node.hold.nodes, node.name) if node.hold else room


place = find_placement  # MOVED
