"""Times gangs on 1,000 nodes in three levels: 5 blocks of 5 rows of 5 racks. Run `python -m benchmarks.topology`."""

import random
from functools import partial

from benchmarks.scheduler import NODE, NOW, measure, one_cycle
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.topology import numbered_domains
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest

LEVELS = "block", "row", "rack"
NODES_PER_DOMAIN = 200, 40, 8
NODES = 1000


def before_gangs(busy: float, gang: ResourceRequest, *, count: int = 1, gpus: int = 8, lent: bool = True) -> PoolState:
    """That part of the nodes each run work of `gpus`, which is borrowed if `lent`, and otherwise can only be moved."""
    rng = random.Random(1)
    labels = (numbered_domains(LEVELS, NODES_PER_DOMAIN, index) for index in range(NODES))
    nodes = [NodeState(f"node-{index}", NODE, NODE, domains=tuple(own.values())) for index, own in enumerate(labels)]
    branches = {0: QuotaTreeNode("gangs", None, 5000), 1: QuotaTreeNode("others", None, 0 if lent else 3000)}
    pool = PoolState("racked", nodes, branches, SchedulingRules(topology=LEVELS))
    for key, node in enumerate(rng.sample(nodes, round(busy * NODES))):
        request = SchedulingRequest(key, 1, ResourceRequest(gpus))
        pool.add_allocation(
            Allocation(request, pool.shapes.size(request.wanted), (node.name,), NOW - rng.uniform(0, 86_400))
        )
    for key in range(NODES, NODES + count):
        pool.enqueue(SchedulingRequest(key, 0, gang, since=NOW))
    assert pool.topology.paths  # built once for a snapshot, and not for each cycle
    return pool


def main() -> None:
    for workers in 4, 64, 400:
        measure(
            f"Placing {workers} nodes, half in use",
            partial(before_gangs, 0.5, ResourceRequest(8, workers=workers)),
            one_cycle,
        )
    measure("Placing 100 gangs of 4", partial(before_gangs, 0.5, ResourceRequest(8, workers=4), count=100), one_cycle)
    for workers, within in (8, ""), (8, "rack"), (128, ""), (128, "block"):
        gang = ResourceRequest(8, workers=workers, within=within)
        subject = f"{workers} nodes within {within or 'the pool'}"
        measure(f"Preempting for {subject}", partial(before_gangs, 1, gang), one_cycle)
        measure(f"Moves for {subject}", partial(before_gangs, 1, gang, gpus=1, lent=False), one_cycle)


if __name__ == "__main__":
    main()
