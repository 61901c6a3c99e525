"""Random histories in which all features meet, and settings, nodes and quotas change under running work.

One exception in a cycle stops a whole pool, so this also asks for everything that pages show of the queue.
"""

from collections import Counter
from dataclasses import replace

import pytest

from quotas.scheduler.admission import schedule
from quotas.scheduler.estimates import estimate_starts
from quotas.scheduler.fair_order import queue_order
from quotas.scheduler.gpu_limits import nodes_short_of_memory
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.reasons import preemption_reason, waiting_reasons
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import ZONE_LABEL
from quotas.scheduler.tree import QuotaTreeNode
from tests.quotas.scheduler.test_promises import SEEDS
from tests.support.domains import LEVELS, random_domains
from tests.support.pools import NODE
from tests.support.sharers import gpu_of, hundredths, in_groups
from tests.support.worlds import World
from turnwell.quantities import GIB

TOPOLOGIES = (), LEVELS, (ZONE_LABEL, "rack")


class ChangingWorld(World):
    def __init__(self, seed):
        self.without_quota, self.gpu_memory = set(), {}
        super().__init__(seed)
        rng = self.random
        self.domains = {name: random_domains(rng) for name in self.domains}
        self.gpu_memory = {name: rng.choice([40, 80, 80]) * GIB for name in self.domains}
        self.rules = replace(self.rules, gpu_sharing=True, topology=rng.choice(TOPOLOGIES[1:]), gpu_memory=80 * GIB)
        if rng.random() < 0.5:
            self.rules = replace(self.rules, node=NODE, max_nodes=len(self.nodes) + rng.randint(1, 2))
        self.pool = self.empty_pool()

    def empty_pool(self, kind=PoolState):
        branches = {}
        for key, (parent, *quota) in enumerate(self.tree):
            if key not in self.without_quota:
                branches[key] = QuotaTreeNode(f"b{key}", branches.get(parent), *quota)
        levels = len(self.rules.topology)
        nodes = [
            NodeState(*node, domains=self.domains[node[0]][:levels], gpu_memory=self.gpu_memory.get(node[0], 0))
            for node in self.nodes
        ]
        return kind("p", nodes, branches, self.rules)

    def new_request(self):
        rng = self.random
        request = super().new_request()
        wanted = request.wanted._replace(within=rng.choice(["", "", *self.rules.topology]))
        if wanted.gpu_part == 100 and rng.random() < 0.4:
            launcher = rng.choice([None, ResourceRequest(cpu=rng.choice([None, 9000]))])
            wanted = wanted._replace(workers=rng.choice([1, 2, 3]), launcher=launcher)
        if wanted.gpus and rng.random() < 0.25:
            wanted = wanted._replace(gpu_memory=rng.choice([10, 30, 60]) * GIB)
            if wanted.gpu_part < 100 and rng.random() < 0.7:
                wanted = wanted._replace(gpu_part=100, is_sized_by_memory=True)
        return request._replace(wanted=wanted, avoid=request.avoid | nodes_short_of_memory(self.pool, wanted))

    def change(self):
        rng = self.random
        index = rng.randrange(len(self.nodes))
        name, capacity, offered, usable, *unhealthy = self.nodes[index]
        match rng.randrange(7):
            case 0:
                self.rules = replace(self.rules, gpu_sharing=not self.rules.gpu_sharing)
            case 1:
                self.rules = replace(self.rules, topology=rng.choice(TOPOLOGIES))
            case 2:
                self.domains[name] = random_domains(rng)
            case 3:
                self.gpu_memory[name] = rng.choice([24, 40, 80]) * GIB
            case 4:
                self.nodes[index] = name, capacity, offered, not usable, *unhealthy
            case 5 if len(self.nodes) > 1:
                del self.nodes[index]
            case 6:
                self.without_quota ^= {rng.choice(self.projects)}

    def rebuilt(self):
        """As a snapshot reads it: without what could never start, and without room on nodes that have gone."""
        old, pool = self.pool, self.empty_pool()
        for allocation in old.running.values():
            pool.add_allocation(replace(allocation))
        for request in old.queue.values():
            if not unschedulable_reason(pool, request):
                pool.enqueue(request)
        for key, claim in old.nominations.items():
            if key in pool.queue and pool.nodes.keys() >= set(claim.nodes):
                pool.add_nomination(key, claim.nodes, claim.backfilled_holds, claim.gpu_index)
        for key, hold in old.holds.items():
            if key in pool.queue and pool.nodes.keys() >= set(hold.nodes):
                pool.add_hold(key, hold.nodes, hold.backfilled, hold.granted_at)
        pool.last_started = dict(old.last_started)
        return pool

    def let_work_end(self):
        pool, rng = self.pool, self.random
        for key, allocation in list(pool.running.items()):
            if allocation.ends_by > self.now and rng.random() > (0.6 if allocation.stopping else 0.05):
                continue
            request = pool.release(key).request._replace(since=self.now)
            if allocation.stopping and not unschedulable_reason(pool, request):
                pool.enqueue(request)
                if allocation.moves_to and pool.nodes.keys() >= set(allocation.moves_to):
                    pool.add_nomination(key, allocation.moves_to, (), allocation.moves_to_gpu)

    def cycles(self):
        rng = self.random
        for _ in range(30):
            self.now += rng.choice([1, 30, 100])
            if rng.random() < 0.2:
                self.change()
                self.pool = self.rebuilt()
            self.let_work_end()
            for _ in range(rng.choice([0, 1, 2, 4])):
                self.arrive()
            yield schedule(self.pool, self.now)


def check_starts(pool, starts):
    for work in starts:
        request = work.request
        nodes = [pool.nodes[name] for name in work.nodes]
        assert all(node.admits(request) and min(node.free.without_extras.amounts) >= 0 for node in nodes)
        assert not work.size.charge or all(one.used <= limit for one, limit in pool.branches[request.project].limits)
        assert pool.topology.lie_within(pool.topology.rule_for(request, work.size), work.nodes)


@pytest.mark.slow
def test_cycles_stay_safe_while_the_pool_changes():
    seen = Counter()
    for seed in SEEDS[: len(SEEDS) // 4]:
        world = ChangingWorld(seed)
        for number, decisions in enumerate(world.cycles()):
            pool = world.pool
            check_starts(pool, decisions.starts.values())
            assert all(hundredths(group) <= 100 for group in in_groups(pool.running.values())), seed
            gpus = set(filter(None, map(gpu_of, pool.running.values())))
            assert len({(node, index) for _, node, index in gpus}) == len(gpus), seed
            assert all(preemption_reason(pool, pool.running[key], stop) for key, stop in decisions.stops.items())
            assert waiting_reasons(pool, world.now).keys() == pool.queue.keys() == set(queue_order(pool)), seed
            if number % 10 == 9:
                assert estimate_starts(world.rebuilt(), world.now, pool.running).keys() <= pool.queue.keys(), seed
            seen.update(stop.cause for stop in decisions.stops.values())
    assert len(seen) >= 5
