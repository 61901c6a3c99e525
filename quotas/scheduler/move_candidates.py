"""Which nodes look cheapest to clear by moving work. This guides the search in `moves.py`."""

from collections.abc import Iterable
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import RESTART_COST_SECONDS
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation

MoveShape = tuple[Size, tuple[frozenset[str], str]]  # what decides where work can go: its size and its `node_rules`


def shape_of(allocation: Allocation) -> MoveShape:
    return allocation.size, allocation.request.node_rules


class _NodeWork(NamedTuple):
    """The preemptible work on a node."""

    borrowed_units: int
    protected: list[tuple[int, float, int, int, Allocation]]  # charge, cost, id, units on the node; the least first


class _Need(NamedTuple):
    units: int
    below: Resources | None
    stuck: frozenset[MoveShape]


class MoveIndex:
    """Caches for one round of a cycle. They go by GPUs alone and may overrate a node, which the search then finds."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.now = now
        self._rankings: dict[_Need, dict[NodeState, None]] = {}  # each is a set that keeps its order
        self._work_by_node: dict[NodeState, _NodeWork] = {}
        self.nodes_tried = 0  # by all searches

    def ranking(self, needed: Resources, below: Resources | None, stuck: frozenset[MoveShape]) -> Iterable[NodeState]:
        """The nodes that might be cleared for `needed`, those with the least to move first.

        Work of the `stuck` shapes is not moved, and with `below`, only work with smaller workers than that is.
        """
        need = _Need(self.pool.shapes.units_in(needed), below, stuck)
        if need not in self._rankings:
            estimates = ((self._estimate(node, need), node.number, node) for node in self.pool.nodes.values())
            ranked = sorted(entry for entry in estimates if entry[0])
            self._rankings[need] = dict.fromkeys(node for _, _, node in ranked)
        return self._rankings[need]

    def refresh(self, nodes: Iterable[NodeState]) -> None:
        """Takes nodes that a preemption has changed out of the rankings in which they have no chance left."""
        for node in nodes:
            self._work_by_node.pop(node, None)
            for need, ranking in self._rankings.items():
                if not self._estimate(node, need):
                    ranking.pop(node, None)

    def _estimate(self, node: NodeState, need: _Need) -> tuple[int, int, float] | None:
        """The charge to move, the units to free in all, and the work that the moves lose."""
        units, below, stuck = need
        if node not in self._work_by_node:
            self._work_by_node[node] = self._work_on(node)
        borrowed_units, protected = self._work_by_node[node]
        to_free = units - self.pool.shapes.units_in(node.free_later)
        missing = to_free - borrowed_units
        moved_charge = 0
        total_cost = 0.0
        for charge, cost, _, units_here, allocation in protected:
            if missing <= 0:
                break
            if (below and allocation.size.per_worker >= below) or (stuck and shape_of(allocation) in stuck):
                continue
            missing -= units_here
            moved_charge += charge
            total_cost += cost
        return (moved_charge, to_free, total_cost) if missing <= 0 else None

    def _may_go(self, allocation: Allocation) -> bool:
        return allocation.request.preemptible and self.now - allocation.started_at >= self.pool.rules.min_runtime

    def _work_on(self, node: NodeState) -> _NodeWork:
        pool = self.pool
        restarted_at = self.now + RESTART_COST_SECONDS
        borrowed_units = 0
        protected = []
        for key, allocation in node.allocations.items():
            if allocation.stopping or not self._may_go(allocation):
                continue
            per_worker, workers, charge, _, _ = allocation.size
            units = per_worker.gpus if pool.shapes.has_gpus else charge
            if workers > 1:
                units *= allocation.nodes.count(node.name)
            if allocation.gpu:  # One sharer stands for the GPU, which comes free only if they all may go.
                staying = allocation.gpu.staying
                if key != min(one.request.id for one in staying) or not all(map(self._may_go, staying)):
                    continue
            project = pool.branches.get(allocation.request.project)
            if not project or project.load > project.guaranteed:
                borrowed_units += units
            else:
                protected.append((charge, charge * (restarted_at - allocation.started_at), key, units, allocation))
        protected.sort()
        return _NodeWork(borrowed_units, protected)
