"""Which nodes look cheapest to clear by moving work. This guides the search in `moves.py`."""

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from quotas.scheduler.nodes import NodeState
from quotas.scheduler.preemption_plan import RESTART_COST_SECONDS
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Allocation

MoveShape = tuple[Size, frozenset[str]]  # what decides where work can go: its size, and the nodes that it avoids


def shape_of(allocation: Allocation) -> MoveShape:
    return allocation.size, allocation.request.avoid


class _NodeWork(NamedTuple):
    """The preemptible work on a node."""

    node: NodeState
    borrowed_units: int
    protected: list[tuple[int, float, int, int, Allocation]]  # charge, cost, id, units on the node; the least first


class MoveIndex:
    """Caches for one round of a cycle. They go by GPUs alone and may overrate a node, which the search then finds."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.now = now
        self._rankings: dict[Hashable, list[NodeState]] = {}

    def ranking(self, needed: Resources, below: Resources | None, stuck: frozenset[MoveShape]) -> list[NodeState]:
        """The nodes that might be cleared for `needed`, those with the least to move first.

        Work of the `stuck` shapes is not moved, and with `below`, only work with smaller workers than that is.
        """
        units = self.pool.shapes.units_in(needed)
        key = units, below, stuck
        if key not in self._rankings:
            ranked = []
            for work in self._work_by_node:
                estimate = self._estimate(work, units, below, stuck)
                if estimate:
                    ranked.append((estimate, work.node.number, work.node))
            ranked.sort()
            self._rankings[key] = [node for _, _, node in ranked]
        return self._rankings[key]

    def _estimate(
        self, work: _NodeWork, units: int, below: Resources | None, stuck: frozenset[MoveShape]
    ) -> tuple[int, int, float] | None:
        """The charge to move, the units to free in all, and the work that the moves lose."""
        to_free = units - self.pool.shapes.units_in(work.node.free_later)
        missing = to_free - work.borrowed_units
        moved_charge = 0
        total_cost = 0.0
        for charge, cost, _, units_here, allocation in work.protected:
            if missing <= 0:
                break
            if (below and allocation.size.per_worker >= below) or (stuck and shape_of(allocation) in stuck):
                continue
            missing -= units_here
            moved_charge += charge
            total_cost += cost
        return (moved_charge, to_free, total_cost) if missing <= 0 else None

    @cached_property
    def _work_by_node(self) -> list[_NodeWork]:
        pool = self.pool
        borrowers = {key for key, branch in pool.branches.items() if branch.load > branch.guaranteed}
        has_gpus = pool.shapes.has_gpus
        restarted_at = self.now + RESTART_COST_SECONDS
        work_by_node = []
        for node in pool.nodes.values():
            borrowed_units = 0
            protected = []
            for key, allocation in node.allocations.items():
                request = allocation.request
                if allocation.stopping or not request.preemptible:
                    continue
                per_worker, workers, charge, _ = allocation.size
                units = per_worker.gpus if has_gpus else charge
                if workers > 1:
                    units *= allocation.nodes.count(node.name)
                if request.project in borrowers or key in pool.orphans:
                    borrowed_units += units
                else:
                    protected.append((charge, charge * (restarted_at - allocation.started_at), key, units, allocation))
            protected.sort()
            work_by_node.append(_NodeWork(node, borrowed_units, protected))
        return work_by_node
