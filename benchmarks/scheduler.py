"""Times the pure scheduler on large pools. Run it as `python -m benchmarks.scheduler`.

Each figure is the median of three runs, each on a state that is built afresh from the same seed.
"""

import gc
import random
import time
from collections.abc import Callable
from statistics import median

from quotas.scheduler.admission import Decisions, schedule
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.placement import find_placement
from quotas.scheduler.reasons import waiting_reasons
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import GIB

NODE = Resources(8, 96_000, 768 * GIB)
NOW = 100_000
RUNS = 3
DEPARTMENTS, PROJECTS = 50, 1000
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
            pool.enqueue(pool.release(key).request._replace(since=NOW, often_preempted=True))
    return total


def full_pass(pool: PoolState) -> Decisions:
    decisions = schedule(pool, NOW)
    waiting_reasons(pool, NOW)
    queue_order(pool)
    return decisions


def one_arrival(pool: PoolState) -> Decisions:
    pool.enqueue(SchedulingRequest(10**6, DEPARTMENTS, ResourceRequest(1), 1, since=NOW))
    return schedule(pool, NOW)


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
        began = time.perf_counter()
        decisions = act(pool)
        times.append(time.perf_counter() - began)
    print(f"{label}: {1000 * median(times):,.0f} ms ({sizes}; {len(decisions.stops):,} stopped)", flush=True)
    return median(times)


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
    measure("The pass after one arrival", lambda: at_rest(10_000), one_arrival)
    measure("Preempting for a 2,000-GPU gang on 500 full nodes", before_a_gang, lambda pool: schedule(pool, NOW))


if __name__ == "__main__":
    main()
