"""Which large requests get a hold, and on which nodes. Without one, a stream of small work could starve them."""

from itertools import islice
from math import inf

from quotas.scheduler.domain_holds import HoldSlot, choose_held_nodes
from quotas.scheduler.holds import held_room, node_clears_at, room_without_backfill, running_backfill
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.turns import may_pass_teammate, turn_key
from quotas.scheduler.work import Hold, SchedulingRequest

MAX_HOLDS = 16  # in a pool at once; the rest follow, the longest waiting first
_EXTRA_NODES_COMPARED = 8  # beyond the emptiest that would do, where no time limit says which come free first


def update_holds(pool: PoolState, now: float) -> None:
    """Drops the holds that have lost their nodes or their turn, moves others to better nodes, and grants new ones."""
    for hold in sorted(pool.holds.values(), key=lambda hold: (hold.request.since, hold.request.id)):
        due = _due_requests(pool, pool.branches[hold.request.project], now)
        if any(_takes_over(pool, request, hold) for request in due):
            pool.drop_hold(hold.request.id)
        elif _might_find_better_nodes(pool, hold):
            _move_hold(pool, hold)
    if len(pool.holds) < MAX_HOLDS:
        _grant_holds(pool, now)


def _grant_holds(pool: PoolState, now: float) -> None:
    """In a project, a hold goes to the request whose turn it is. Among projects, the longest waiting go first."""
    candidates = []
    for project in pool.waiting_projects.values():
        due = [] if project.hold else _due_requests(pool, project, now)
        if due:
            candidates.append(min(due, key=lambda request: turn_key(pool, request)))
    for request in sorted(candidates, key=lambda request: (request.since, request.id)):
        if len(pool.holds) >= MAX_HOLDS:
            break
        nodes = _choose_nodes(pool, request, current=None)
        if nodes:
            pool.add_hold(request.id, nodes, granted_at=now)
        elif _fits_the_empty_pool(pool, request):
            break  # only other holds are in its way, and younger holds would keep it from ever getting one


def _due_requests(pool: PoolState, project: QuotaTreeNode, now: float) -> list[SchedulingRequest]:
    """Each person's first large requests that have waited long enough, and are no larger than the project's share."""
    latest_arrival = now - pool.rules.hold_after
    if project.queue_bounds.large_since > latest_arrival:
        return []
    pool.update_shares()
    if project.queue_bounds.least_large_charge > max(project.share, project.guaranteed):
        return []
    due = []
    for peers in project.equivalence_classes.values():
        first = peers.requests[0]
        if first.guest or first.id in pool.holds or not peers.is_large:
            continue
        if peers.size.charge <= (project.share if first.preemptible else project.guaranteed):
            due += [requests[0] for requests in peers.by_person.values() if requests[0].since <= latest_arrival]
    return due


def _takes_over(pool: PoolState, request: SchedulingRequest, hold: Hold) -> bool:
    """A teammate whose turn it is can simply use the held room, unless it needs more than that."""
    if request.priority != hold.request.priority:
        return request.priority > hold.request.priority
    return pool.shapes.size(request.wanted).charge > hold.size.charge and may_pass_teammate(pool, request, hold)


def _might_find_better_nodes(pool: PoolState, hold: Hold) -> bool:
    """Whether a held node has become unfit, or a node without a hold is emptier than one that is still in use."""
    needs = held_room(pool, hold)
    if not all(node.admits(hold.request) and needed.fits_in(node.offered) for node, needed in needs):
        return True
    if not pool.topology.lie_within(pool.topology.rule_for(hold.request, hold.size), hold.nodes):
        return True
    units_in = pool.shapes.units_in
    most_unheld = next((units_in(node.room) for node in pool.nodes.emptiest_first() if not node.hold), 0)
    return most_unheld > 0 and any(
        units_in(room_without_backfill(node, hold.backfilled)) < min(units_in(needed), most_unheld)
        for node, needed in needs
    )


def _move_hold(pool: PoolState, hold: Hold) -> None:
    """Moves the hold to the best nodes, or drops it if there are none."""
    nodes = _choose_nodes(pool, hold.request, current=hold)
    if nodes == hold.nodes:
        return
    # Work stays backfill if it is on the new nodes, or was on none of the old ones and so uses the hold's quota.
    backfill = [
        allocation.request.id
        for allocation in running_backfill(pool, hold)
        if set(allocation.nodes) & set(nodes or ()) or not set(allocation.nodes) & set(hold.nodes)
    ]
    pool.drop_hold(hold.request.id)
    if nodes:
        pool.add_hold(hold.request.id, nodes, backfill, hold.granted_at)


def _choose_nodes(pool: PoolState, request: SchedulingRequest, current: Hold | None) -> tuple[str, ...] | None:
    """The nodes likeliest to come free: soonest by time limits, and then with the least work still to end."""
    size = pool.shapes.size(request.wanted)
    backfill = current.backfilled if current else ()
    has_time_limits = pool.running_with_time_limit > 0
    unheld = (node for node in pool.nodes.emptiest_first() if not node.hold)
    suitable = (node for node in unheld if node.admits(request) and size.per_worker.fits_in(node.offered))
    has_domains = pool.topology.applies_to(size)
    nodes = list(suitable if has_time_limits or has_domains else islice(suitable, size.workers + _EXTRA_NODES_COMPARED))
    if current:
        nodes += [node for node, _ in held_room(pool, current) if node.admits(request)]
    slots = []  # one for every worker that a node could take, ending in the node's name
    for node in nodes:
        room = room_without_backfill(node, backfill)
        for workers in range(1, 1 + min(size.per_worker.copies_in(node.offered), size.workers)):
            needed = size.per_worker * workers
            missing = pool.shapes.units_in(needed - needed.at_most(room))
            clears_at = node_clears_at(node, needed, backfill) if has_time_limits else inf
            slots.append((clears_at, missing, not node.hold, len(node.allocations), node.number, node.name))
    if len(slots) < size.workers:
        return None
    slots.sort()
    if has_domains:
        return tuple(sorted(choose_held_nodes(pool, request, size, list(map(HoldSlot._make, slots))))) or None
    return tuple(sorted(slot[-1] for slot in slots[: size.workers]))


def _fits_the_empty_pool(pool: PoolState, request: SchedulingRequest) -> bool:
    size = pool.shapes.size(request.wanted)
    nodes = (node for node in pool.nodes.values() if node.exists and node.admits(request))
    return pool.topology.holds_workers(request, size, {node: node.offered for node in nodes})
