"""Times the pure scheduler on large pools. Run it as `python -m benchmarks.scheduler`.

Each figure is the median of three runs, each on a state that is built afresh from the same seed. Times are
processor time.
"""

import gc
import random
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from statistics import median

from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.placement import find_placement
from quotas.scheduler.reasons import waiting_reasons
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.topology import numbered_domains
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import GIB

NODE = Resources(8, 96_000, 768 * GIB)
NOW = 100_000
RUNS = 3
DEPARTMENTS, PROJECTS = 50, 1000
LEVELS = "block", "row", "rack"
NODES_PER_DOMAIN = 200, 40, 8
RACKED_NODES = 1000
SHAPES = (
    [ResourceRequest(1)] * 12
    + [ResourceRequest(2)] * 3
    + [ResourceRequest(4)] * 2
    + [ResourceRequest(8)] * 2
    + [ResourceRequest(8, workers=2)]
)


def nodes(count: int) -> list[NodeState]:
    return [NodeState(f"node-{number}", NODE, NODE) for number in range(count)]


def occupy(pool: PoolState, request: SchedulingRequest, age: float) -> None:
    size = pool.shapes.size(request.wanted)
    found = find_placement(pool, request, size)
    assert found
    pool.add_allocation(Allocation(request, size, found, NOW - age))


def large_pool(queued: int, *, lopsided: bool) -> PoolState:
    """1,000 full nodes with 8,000 workloads. Where `lopsided`, a tenth of the projects run them all."""
    rng = random.Random(1)
    branches = {key: QuotaTreeNode(f"department-{key}", None, 8000 // DEPARTMENTS) for key in range(DEPARTMENTS)}
    projects = range(DEPARTMENTS, DEPARTMENTS + PROJECTS)
    for key in projects:
        branches[key] = QuotaTreeNode(
            f"project-{key}", branches[key % DEPARTMENTS], 8000 // PROJECTS, weight=rng.randint(1, 3)
        )
    pool = PoolState("large", nodes(1000), branches)
    owners = rng.sample(projects, PROJECTS // 10) if lopsided else projects
    for key in range(8000):
        occupy(
            pool, SchedulingRequest(key, rng.choice(owners), ResourceRequest(1), priority=1), age=rng.uniform(0, 86_400)
        )
    for key in range(8000, 8000 + queued):
        priority, since = rng.choice([0, *[1] * 8, 2]), NOW - rng.uniform(0, 3600)
        pool.enqueue(SchedulingRequest(key, rng.choice(projects), rng.choice(SHAPES), priority, since=since))
    return pool


def at_rest(queued: int) -> PoolState:
    settle(pool := large_pool(queued, lopsided=False))
    return pool


def settle(pool: PoolState) -> Decisions:
    """Pass after pass, with victims that exit at once, until nothing more changes."""
    total = Decisions()
    while (decisions := schedule(pool, NOW)).stops or decisions.starts:
        total.stops |= decisions.stops
        for key in decisions.stops:
            requeue(pool, key)
    return total


def requeue(pool: PoolState, key: int) -> None:
    allocation = pool.release(key)
    request = allocation.request._replace(since=NOW)
    if allocation.moves_to:
        pool.enqueue(request._replace(moves=request.moves + 1))
        pool.add_nomination(key, allocation.moves_to)
    else:
        pool.enqueue(request._replace(often_preempted=True))


def full_pass(pool: PoolState) -> Decisions:
    decisions = schedule(pool, NOW)
    waiting_reasons(pool, NOW)
    queue_order(pool)
    return decisions


def one_arrival(pool: PoolState) -> Decisions:
    pool.enqueue(SchedulingRequest(10**6, DEPARTMENTS, ResourceRequest(1), 1, since=NOW))
    return schedule(pool, NOW)


def one_ending(pool: PoolState) -> Decisions:
    pool.release(min(pool.running))
    return schedule(pool, NOW)


def one_cycle(pool: PoolState) -> Decisions:
    return schedule(pool, NOW)


def fragmented(jobs_on_a_node: list[int], claimants: int, wanted: ResourceRequest) -> PoolState:
    """1,000 nodes, each with the same jobs of a project at its guarantee. Other projects ask for their guarantees."""
    branches = {key: QuotaTreeNode(f"department-{key}", None, 8000 // DEPARTMENTS) for key in range(DEPARTMENTS)}
    for key in range(DEPARTMENTS, DEPARTMENTS + PROJECTS):
        branches[key] = QuotaTreeNode(f"project-{key}", branches[key % DEPARTMENTS], sum(jobs_on_a_node))
    first_claimant = len(branches)
    for key in range(first_claimant, first_claimant + claimants):
        branches[key] = QuotaTreeNode(f"claimant-{key}", branches[key % DEPARTMENTS], wanted.gpus * wanted.workers)
    pool = PoolState("fragmented", nodes(PROJECTS), branches)
    ids = count()
    for project, name in enumerate(pool.nodes, start=DEPARTMENTS):
        for gpus in jobs_on_a_node:
            request = SchedulingRequest(next(ids), project, ResourceRequest(gpus))
            pool.add_allocation(Allocation(request, pool.shapes.size(request.wanted), (name,), NOW - project))
    for key in range(first_claimant, len(branches)):
        pool.enqueue(SchedulingRequest(next(ids), key, wanted, since=NOW))
    return pool


def one_large_team(node_count: int) -> PoolState:
    """An empty pool, and 10,000 requests of 500 people in one project."""
    rng = random.Random(1)
    pool = PoolState("team", nodes(node_count), {0: QuotaTreeNode("team", None, 8 * node_count)})
    for key in range(10_000):
        pool.enqueue(SchedulingRequest(key, 0, rng.choice(SHAPES), since=NOW - 3600, person=rng.randrange(500)))
    return pool


def team_at_rest() -> PoolState:
    settle(pool := one_large_team(300))
    return pool


def before_a_gang() -> PoolState:
    rng = random.Random(1)
    pool = PoolState(
        "full", nodes(500), {0: QuotaTreeNode("owner", None, 2000), 1: QuotaTreeNode("borrower", None, 2000)}
    )
    for key in range(4000):
        occupy(pool, SchedulingRequest(key, 1, ResourceRequest(1)), age=rng.uniform(0, 86_400))
    pool.enqueue(SchedulingRequest(4000, 0, ResourceRequest(8, workers=250), since=NOW))
    return pool


def measure(label: str, build: Callable[[], PoolState], act: Callable[[PoolState], Decisions]) -> float:
    times = []
    for _ in range(RUNS):
        pool = build()
        sizes = f"{len(pool.running):,} running, {len(pool.queue):,} queued"
        gc.collect()
        began = time.process_time()
        decisions = act(pool)
        times.append(time.process_time() - began)
    outcome = f"{len(decisions.starts):,} started, {len(decisions.stops):,} stopped"
    print(f"{label}: {1000 * median(times):,.0f} ms ({sizes}; {outcome})", flush=True)
    return median(times)


def racked_pool(busy: float, gang: ResourceRequest, *, gangs: int = 1, gpus: int = 8, lent: bool = True) -> PoolState:
    """That part of the nodes each run work of `gpus`, which is borrowed if `lent`, and otherwise can only be moved."""
    rng = random.Random(1)
    labels = (numbered_domains(LEVELS, NODES_PER_DOMAIN, index) for index in range(RACKED_NODES))
    racked = [NodeState(f"node-{index}", NODE, NODE, domains=tuple(own.values())) for index, own in enumerate(labels)]
    branches = {0: QuotaTreeNode("gangs", None, 5000), 1: QuotaTreeNode("others", None, 0 if lent else 3000)}
    pool = PoolState("racked", racked, branches, SchedulingRules(topology=LEVELS))
    for key, node in enumerate(rng.sample(racked, round(busy * RACKED_NODES))):
        request = SchedulingRequest(key, 1, ResourceRequest(gpus))
        pool.add_allocation(
            Allocation(request, pool.shapes.size(request.wanted), (node.name,), NOW - rng.uniform(0, 86_400))
        )
    for key in range(RACKED_NODES, RACKED_NODES + gangs):
        pool.enqueue(SchedulingRequest(key, 0, gang, since=NOW))
    assert pool.topology.paths  # built once for a snapshot, and not for each cycle
    return pool


def measure_topology() -> None:
    """On 5 blocks of 5 rows of 5 racks."""
    for workers in 4, 64, 400:
        measure(
            f"Placing {workers} nodes, half in use",
            partial(racked_pool, 0.5, ResourceRequest(8, workers=workers)),
            one_cycle,
        )
    measure("Placing 100 gangs of 4", partial(racked_pool, 0.5, ResourceRequest(8, workers=4), gangs=100), one_cycle)
    for workers, within in (8, ""), (8, "rack"), (128, ""), (128, "block"):
        gang = ResourceRequest(8, workers=workers, within=within)
        subject = f"{workers} nodes within {within or 'the pool'}"
        measure(f"Preempting for {subject}", partial(racked_pool, 1, gang), one_cycle)
        measure(f"Moves for {subject}", partial(racked_pool, 1, gang, gpus=1, lent=False), one_cycle)


def main() -> None:
    def uneven(queued: int) -> Callable[[], PoolState]:
        return lambda: large_pool(queued, lopsided=False)

    times = [
        measure("A full pass, with reasons and places", uneven(queued), full_pass) for queued in (1000, 10_000, 100_000)
    ]
    print(f"Ten times the queue costs {times[1] / times[0]:.1f} and then {times[2] / times[1]:.1f} times as much")
    measure("A full pass where 900 projects reclaim at once", lambda: large_pool(10_000, lopsided=True), full_pass)
    measure("All the passes that this takes", lambda: large_pool(10_000, lopsided=True), settle)
    measure("A full pass over a pool at rest", lambda: at_rest(10_000), full_pass)
    for queued in 1000, 10_000, 100_000:
        measure("The pass after one arrival", partial(at_rest, queued), one_arrival)
        measure("The pass after one ending", partial(at_rest, queued), one_ending)
    measure("The pass after one ending, in a project of 500 people", team_at_rest, one_ending)
    measure("Filling 300 nodes for those people", partial(one_large_team, 300), one_cycle)
    whole_node = ResourceRequest(8)
    measure("100 guarantees for which no move exists", partial(fragmented, [5, 1, 1], 100, whole_node), one_cycle)
    measure("Moves for one guarantee", partial(fragmented, [1] * 7, 1, whole_node), one_cycle)
    measure("Moves for 100 guarantees", partial(fragmented, [1] * 7, 100, whole_node), one_cycle)
    measure("Moves for an 800-GPU gang", partial(fragmented, [1] * 7, 1, ResourceRequest(8, workers=100)), one_cycle)
    measure("Preempting for a 2,000-GPU gang on 500 full nodes", before_a_gang, one_cycle)
    measure_topology()


if __name__ == "__main__":
    main()
