"""Plans a preemption for a request that does not fit: it searches for victims under ever wider rights, then moves."""

from collections.abc import Hashable
from dataclasses import replace

from quotas.scheduler.domain_moves import find_moves_by_domain
from quotas.scheduler.domain_victims import find_victims_by_domain
from quotas.scheduler.move_candidates import MoveIndex
from quotas.scheduler.moves import MoveSearch, OffLimits
from quotas.scheduler.preemption_candidates import CandidateIndex
from quotas.scheduler.preemption_plan import PreemptionPlan
from quotas.scheduler.preemption_rights import PreemptionRights, widening_rights, widest_rights
from quotas.scheduler.resources import Resources, Size
from quotas.scheduler.shared_victims import with_single_sharers
from quotas.scheduler.state import PoolState
from quotas.scheduler.victims import PreemptionResult, VictimSearch
from quotas.scheduler.work import SchedulingRequest

_MAX_NODES_TRIED_FOR_ALL = 32


class PreemptionPlanner:
    """Lives for one round of a cycle, in which it remembers where borrowers run and which searches have failed."""

    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool = pool
        self.now = now
        self.candidates = CandidateIndex(pool, now)
        self.move_index = MoveIndex(pool, now)
        self._failed_searches: set[Hashable] = set()
        self._failed_moves: dict[Hashable, list[Resources]] = {}  # of single workers, by all but their size

    def plan(
        self,
        request: SchedulingRequest,
        size: Size,
        closed_holds: frozenset[int],
        backfill: frozenset[int],
        *,
        spares_own_work: bool = False,
    ) -> PreemptionResult | None:
        """Finds victims and nodes for the whole request, without changing the pool.

        The request may not have the nodes of `closed_holds`. It may preempt `backfill`, and that of its own hold,
        whatever their quota. With `spares_own_work`, its priority gives it no rights.
        """
        pool = self.pool
        project = pool.branches[request.project]
        hold = pool.holds.get(request.id)
        if hold:
            backfill |= hold.backfilled
        is_guaranteed = project.has_guarantee_for(size.charge)
        is_at_limit = project.would_pass_limit(size.charge)
        for rights in widening_rights(pool, request, size, backfill):
            if spares_own_work and rights.unprotected > backfill:
                break
            # With no work of its own to preempt and no room about to come free, the request depends on borrowers.
            if not (rights.unprotected or pool.nodes.are_freeing):
                if not (rights.reaches or rights.takes_uncharged or project.limits):
                    continue
                if not (is_at_limit or self.candidates.could_clear_a_node(rights, size)):
                    continue
            search_key = (
                rights,
                size,
                request.node_rules,
                request.often_preempted,
                size.charge or request.preemptible,
                is_guaranteed,
                closed_holds,
                is_at_limit and request.project,
            )
            if search_key in self._failed_searches:
                continue
            plan = PreemptionPlan(pool, self.now, request, size, rights)
            if pool.topology.applies_to(size):
                result = find_victims_by_domain(plan, self.candidates, closed_holds)
            else:
                result = VictimSearch(plan, self.candidates, closed_holds).run()
            if result:
                return self._completed(result, request, size, rights, backfill)
            self._failed_searches.add(search_key)
        return None

    def plan_moves(self, request: SchedulingRequest, size: Size, holds: OffLimits) -> PreemptionResult | None:
        """Like `plan`, but it may move work too. That is only for a request within its project's guarantee."""
        pool = self.pool
        hold = pool.holds.get(request.id)
        backfill = frozenset(hold.backfilled if hold else ())
        rights = widest_rights(pool, request, size, backfill)
        # Reaches without borrowers make no difference, and without them the searches of many projects are the same.
        reaches = tuple(filter(self.candidates.has_borrowers, rights.reaches))
        is_at_limit = pool.branches[request.project].would_pass_limit(size.charge)
        search_key = reaches, rights.unprotected, size, request.node_rules, holds, is_at_limit and request.project
        if search_key in self._failed_searches:
            return None
        # Parts come in many sizes. In a large pool, nothing is tried for one that is no smaller than a failed one.
        failed_sizes = []
        if (
            pool.rules.gpu_sharing
            and len(pool.nodes) > _MAX_NODES_TRIED_FOR_ALL
            and size.workers == 1
            and not size.launcher
        ):
            failed_sizes = self._failed_moves.setdefault((*search_key[:2], *search_key[3:]), [])
        if any(failed.fits_in(size.per_worker) for failed in failed_sizes):
            return None
        if pool.topology:
            result = find_moves_by_domain(self.move_index, request, size, rights, holds)
        else:
            result = MoveSearch(self.move_index, request, size, rights, holds).run()
        if result:
            return self._completed(result, request, size, rights, backfill)
        self._failed_searches.add(search_key)
        failed_sizes.append(size.per_worker)
        return None

    def _completed(
        self,
        result: PreemptionResult,
        request: SchedulingRequest,
        size: Size,
        rights: PreemptionRights,
        backfill: frozenset[int],
    ) -> PreemptionResult:
        if any(victim.sharers for victim in result.victims):
            result = with_single_sharers(PreemptionPlan(self.pool, self.now, request, size, rights), result)
        return replace(result, backfill=backfill)

    def record(self, result: PreemptionResult) -> None:
        """Victims can free more than their preemptor takes, so a search that has failed may now succeed."""
        pool = self.pool
        left_nodes = pool.nodes.hosting(result.victims)
        taken_nodes = [pool.nodes[name] for name in {*result.nodes}.union(*result.destinations.values())]
        self.move_index.refresh([*left_nodes, *taken_nodes])
        freed_nodes = [node for node in left_nodes if pool.shapes.units_in(node.free_later) > 0]
        if freed_nodes:
            self.candidates.add_freed_nodes(freed_nodes)
            self._failed_searches.clear()
            self._failed_moves.clear()
