"""Which nodes a request gets."""

from collections.abc import Collection

from quotas.scheduler.resources import Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Request


def place(pool: PoolState, request: Request, size: Size, opened: Collection[int] = ()) -> tuple[str, ...] | None:
    """A node for every worker, or None. The fullest nodes that fit come first, which keeps whole nodes free.

    What is held is left alone, except for the holds in `opened`, which are used once all else is.
    """
    each, workers = size.each, size.workers
    chosen: list[str] = []
    held: list[str] = []
    for node in pool.nodes.with_room_for(each):
        if request.avoid and not node.admits(request):
            continue
        copies = each.copies_in(node.room) if workers > 1 else 1
        if (hold := node.hold) and hold.request.id != request.id:
            unheld = min(copies, each.copies_in(node.room - hold.size.each * hold.nodes.count(node.name)))
            if hold.request.id in opened:
                held += [node.name] * min(copies - unheld, workers)
            copies = unheld
        chosen += [node.name] * min(copies, workers - len(chosen))
        if len(chosen) == workers:
            return tuple(chosen)
    return tuple((chosen + held)[:workers]) if len(chosen) + len(held) >= workers else None
