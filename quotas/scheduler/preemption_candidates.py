"""Where borrowers run, and which nodes look cheapest to clear. This guides the search in `victims.py`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from heapq import heapify, heappush
from typing import NamedTuple

from quotas.scheduler.nodes import NodeIndex, NodeState
from quotas.scheduler.preemption_plan import RESTART_COST_SECONDS, PreemptionPlan
from quotas.scheduler.preemption_rights import PreemptionRights, Reach
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.tree import QuotaTreeNode
from quotas.scheduler.work import Allocation
from turnwell.quantities import WHOLE_GPU

# These two are plain tuples, since a cycle on a large pool makes tens of thousands of them.
_GpusByNode = dict[str, tuple[int, float]]  # the GPUs of a node's candidates, and the latest start among those
CandidateNode = tuple[float, int, NodeState]  # the least that room for a worker could cost, the node's number, the node


class ClearableGpus(NamedTuple):
    """Upper bounds on the GPUs of one node that are free, or could be freed by preempting borrowers."""

    most: int
    borrowed: list[_GpusByNode]  # one for each reach

    def on(self, node: NodeState) -> int:
        gpus = node.free_later.gpus
        for by_node in self.borrowed:
            if node.name in by_node:
                gpus += by_node[node.name][0]
        return gpus

    def most_with(self, nodes: NodeIndex, more_gpus: Mapping[str, int]) -> int:
        """The most on any node, if `more_gpus` could be freed too."""
        with_more = [self.on(nodes[name]) + gpus for name, gpus in more_gpus.items() if name in nodes]
        return max(self.most, nodes.most_gpus_later, *with_more)


class CandidateIndex:
    """Caches for one round of a cycle. They may overrate a node, since the search checks every node that it takes."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.now = now
        self._gpus_by_reach: dict[Reach, _GpusByNode] = {}
        self._heaps: dict[Hashable, list[CandidateNode]] = {}
        self._clearable: dict[Reach, ClearableGpus] = {}
        self._reclaimable_gpus: dict[bool, int] = {}

    def borrowers(self, reach: Reach) -> list[Allocation]:
        """The preemptible work in the reach's department whose branches are above their floors at every level."""
        borrowers = list(self.pool.orphans.values())
        departments = [reach.department]
        while departments:
            for branch in departments.pop().children:
                if branch.load > branch.guaranteed and branch.load > reach.floor(branch):
                    if branch.children:
                        departments.append(branch)
                    else:
                        borrowers += branch.preemptible.values()
        return borrowers

    def has_borrowers(self, reach: Reach) -> bool:
        return bool(self._gpus_within(reach))

    def reclaimable_gpus(self, *, to_guarantee: bool) -> int:
        """An upper bound on what preempting borrowers frees, down to their guarantees or else to their shares."""
        if to_guarantee not in self._reclaimable_gpus:
            gpus = sum(orphan.size.gpus for orphan in self.pool.orphans.values())
            for project in self.pool.branches.values():
                excess = project.load - (project.guaranteed if to_guarantee else project.share)
                if excess > 0 and project.charge_counts:
                    # The last victim may be the project's largest, taken while it is just one above its floor.
                    gpus += excess - 1 + max(project.charge_counts)
            self._reclaimable_gpus[to_guarantee] = gpus
        return self._reclaimable_gpus[to_guarantee]

    def clearable_for(self, branch: QuotaTreeNode, *, to_guarantee: bool) -> ClearableGpus:
        """What a request could get from the borrowers in all the departments above its branch."""
        reach = Reach(branch.parent or self.pool.root, to_guarantee)
        if reach not in self._clearable:
            nodes = self.pool.nodes
            above = ClearableGpus(nodes.most_gpus_later, [])
            if branch.parent:
                above = self.clearable_for(branch.parent, to_guarantee=to_guarantee)
            here = self._gpus_within(reach)
            totals = [above.on(nodes[name]) + gpus for name, (gpus, _) in here.items() if name in nodes]
            self._clearable[reach] = ClearableGpus(max([above.most, *totals]), [*above.borrowed, here])
        return self._clearable[reach]

    def could_clear_a_node(self, rights: PreemptionRights, size: Size) -> bool:
        """Whether any node could be cleared for one worker, going by GPUs alone."""
        nodes = self.pool.nodes
        needed = size.per_worker.gpus
        if len(rights.reaches) > 1 or (rights.takes_uncharged and needed <= nodes.most_gpus):
            return True
        if not rights.reaches:
            return False
        for name, (gpus, _) in self._gpus_within(rights.reaches[0]).items():
            if name in nodes and needed <= gpus + nodes[name].free_later.gpus:
                return True
        return False

    def cheapest_nodes(self, plan: PreemptionPlan) -> list[CandidateNode]:
        """A heap of the nodes that might be cleared. Searches that differ only in who asks share one heap."""
        rights = plan.rights
        key = rights.reaches, plan.size.per_worker, plan.must_hold_in_any_order, rights.takes_uncharged
        if not rights.unprotected and key in self._heaps:
            return self._heaps[key]
        sources = [self._gpus_within(reach) for reach in rights.reaches]
        if rights.takes_uncharged:
            sources.append(self._uncharged_by_node)
        if rights.unprotected:
            sources.append(_gpus_by_node(plan.unprotected_allocations()))
        heap = list(self._estimate_costs(_merge(sources), plan.size.per_worker))
        heapify(heap)
        if not rights.unprotected:
            self._heaps[key] = heap
        return heap

    def add_freed_nodes(self, nodes: list[NodeState]) -> None:
        for heap in self._heaps.values():
            for node in nodes:
                heappush(heap, (0, node.number, node))

    def _estimate_costs(self, gpus_by_node: _GpusByNode, per_worker: Resources) -> Iterator[CandidateNode]:
        nodes = self.pool.nodes
        needed = per_worker.gpus
        restarted_at = self.now + RESTART_COST_SECONDS
        for name, (gpus, latest_start) in gpus_by_node.items():
            node = nodes.get(name)
            if node:
                missing = needed - node.free_later.gpus
                if missing <= gpus:
                    cost = max(missing, 0) * (restarted_at - latest_start)
                    if node.shared_gpus:  # a GPU costs only as much as its sharers have of it
                        cost *= min(gpu.later.gpus or WHOLE_GPU for gpu in node.shared_gpus) / WHOLE_GPU
                    yield cost, node.number, node

    @cached_property
    def _uncharged_by_node(self) -> _GpusByNode:
        return _gpus_by_node(self.pool.uncharged_work.values())

    def _gpus_within(self, reach: Reach) -> _GpusByNode:
        if reach not in self._gpus_by_reach:
            self._gpus_by_reach[reach] = _gpus_by_node(self.borrowers(reach))
        return self._gpus_by_reach[reach]


def _gpus_by_node(allocations: Iterable[Allocation]) -> _GpusByNode:
    by_node: _GpusByNode = {}
    for allocation in allocations:
        gpus = allocation.size.per_worker.gpus
        started_at = allocation.started_at
        for name in allocation.nodes[: allocation.size.workers]:
            if name in by_node:
                other_gpus, latest_start = by_node[name]
                by_node[name] = other_gpus + gpus, started_at if started_at > latest_start else latest_start
            else:
                by_node[name] = gpus, started_at
    return by_node


def _merge(sources: list[_GpusByNode]) -> _GpusByNode:
    """Work that is in two sources counts twice, which only makes its node look better than it is."""
    if len(sources) == 1:
        return sources[0]
    merged: _GpusByNode = {}
    for source in sources:
        in_both = {}
        for name in merged.keys() & source.keys():
            gpus, latest_start = merged[name]
            more_gpus, other_start = source[name]
            in_both[name] = gpus + more_gpus, max(latest_start, other_start)
        merged |= source | in_both
    return merged
