"""Which nodes a request gets."""

from quotas.scheduler.resources import Size
from quotas.scheduler.state import NodeState, PoolState, Request
from turnwell.quantities import counted


def place(pool: PoolState, request: Request, size: Size) -> tuple[str, ...] | None:
    """A node for every worker, or None. The fullest nodes that fit come first, which keeps whole nodes free."""
    fitting = [node for node in _open_to(pool, request) if size.each.fits_in(node.free)]
    chosen: list[str] = []
    for node in sorted(fitting, key=lambda node: (node.free, node.name)):
        chosen += [node.name] * min(size.each.copies_in(node.free), size.workers - len(chosen))
        if len(chosen) == size.workers:
            return tuple(chosen)
    return None


def why_no_room(pool: PoolState, request: Request, size: Size) -> str:
    if not pool.nodes:
        return f"Pool {pool.name} has no nodes yet."
    nodes = _open_to(pool, request)
    out = sum(not node.usable for node in pool.nodes.values())
    avoided = len(pool.nodes) - len(nodes) - out
    notes = f" {out} of its {counted(len(pool.nodes), 'node')} cannot take work now." if out else ""
    notes += f" It avoids {counted(avoided, 'node')} where it could not start before." if avoided else ""

    each, free = size.each, sum(max(node.free.gpus, 0) for node in nodes)
    are_free = f"{counted(free, 'GPU')} {'is' if free == 1 else 'are'} free in {pool.name}"
    if free < each.gpus * size.workers:
        return f"{are_free}; this needs {each.gpus * size.workers}.{notes}"
    if room := sum(each.copies_in(node.free) for node in nodes):
        return f"{pool.name} has room for {room} of its {size.workers} workers, which start together.{notes}"
    if each.gpus and all(node.free.gpus < each.gpus for node in nodes):
        return f"{are_free}, but no node has {each.gpus}.{notes}"
    return f"No node in {pool.name} has {each} free.{notes}"


def _open_to(pool: PoolState, request: Request) -> list[NodeState]:
    return [node for node in pool.nodes.values() if node.usable and node.name not in request.avoid]
