"""Small pools for the pure scheduler, built by hand."""

from quotas.scheduler.admission import schedule
from quotas.scheduler.nodes import NodeState
from quotas.scheduler.reasons import waiting_reasons
from quotas.scheduler.resources import ResourceRequest, Resources
from quotas.scheduler.state import PoolState, SchedulingRules
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation, SchedulingRequest
from turnwell.quantities import GIB

NODE = Resources(8, 96_000, 768 * GIB)


class Bench:
    """`tree` maps a path such as "research/llm" to its guarantee, or to the arguments of a Branch."""

    def __init__(self, tree, free=(8, 8), **rules):
        self.keys, branches = {}, {}
        for key, (path, quota) in enumerate(tree.items()):
            above, _, name = path.rpartition("/")
            parent = branches[self.keys[above.rpartition("/")[2]]] if above else None
            branches[key] = QuotaTreeNode(name, parent, **(quota if isinstance(quota, dict) else {"promised": quota}))
            self.keys[name] = key
        nodes = [NodeState(f"n{n}", NODE, NODE._replace(gpus=gpus)) for n, gpus in enumerate(free, start=1)]
        self.pool, self.now, self.last_id = PoolState("h100", nodes, branches, SchedulingRules(**rules)), 0, 0

    def request(self, project, gpus, cpu=None, workers=1, memory=None, **options):
        self.last_id += 1
        wanted = ResourceRequest(gpus, cpu, memory, workers)
        if 0 < gpus < 1:
            wanted = wanted._replace(gpus=1, gpu_part=round(gpus * 100))
        return SchedulingRequest(self.last_id, self.keys[project], wanted, since=self.now, **options)

    def ask(self, project, gpus, **options):
        self.pool.enqueue(self.request(project, gpus, **options))
        return self.last_id

    def running(self, project, gpus, *nodes, age=0, gpu_index=None, **options):
        request = self.request(project, gpus, workers=len(nodes), **options)
        began = self.now - age
        self.pool.add_allocation(
            Allocation(
                request,
                self.pool.shapes.size(request.wanted),
                nodes,
                began,
                began + request.time_left,
                gpu_index=gpu_index,
            )
        )
        return self.last_id

    def decide(self, after=0):
        self.now += after
        return schedule(self.pool, self.now)

    def exit(self, *keys):
        """What was preempted queues again, and what was moved is nominated to its new nodes."""
        for key in keys:
            allocation = self.pool.release(key)
            request = allocation.request._replace(since=self.now)
            if allocation.moves_to:
                self.pool.enqueue(request._replace(moves=request.moves + 1))
                self.pool.add_nomination(key, allocation.moves_to, (), allocation.moves_to_gpu)
            elif allocation.stopping:
                self.pool.enqueue(request)

    def reason(self, key):
        return waiting_reasons(self.pool, self.now)[key]

    def branch(self, name):
        self.pool.update_shares()
        return self.pool.branches[self.keys[name]]
