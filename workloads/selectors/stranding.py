"""Finds work that could never start in any of its pools, as those pools and their quotas now stand."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import QuerySet

from quotas.models import Loan, Pool
from quotas.scheduler.limits import too_large, why_never
from quotas.scheduler.resources import Wanted
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Request
from quotas.snapshot import empty_pool
from tenants.models.scopes import lineage_of
from workloads.models import Workload
from workloads.models.workloads import wanted_by

_SHAPE = "project", "project__path", "pool_ids", "gpus", "cpu", "memory", "workers", "launcher", "preemptible"


@dataclass(frozen=True)
class Stranded:
    """Workloads that are alike, and so have the same cause."""

    workload_ids: list[int]
    request: Request
    cause: str


class StrandedWork:
    def __init__(self, resized: Collection[int] = ()) -> None:
        """Nodes come and go by themselves, so their size only counts in the pools that somebody has `resized`."""
        self.resized = resized
        self.pools = Pool.objects.in_bulk()
        self._states: dict[int, PoolState] = {}

    def among(self, workloads: QuerySet[Workload]) -> Iterator[Stranded]:
        alike: dict[tuple[Any, ...], list[int]] = {}
        rows = workloads.order_by("pk").values_list("pk", *_SHAPE)
        for pk, project, path, pool_ids, gpus, cpu, memory, workers, launcher, preemptible in rows:
            wanted = Wanted(gpus, cpu, memory, workers, wanted_by(launcher))
            request = Request(0, project, wanted, preemptible=preemptible)
            alike.setdefault((request, path, tuple(pool_ids)), []).append(pk)
        for (request, path, pool_ids), workload_ids in alike.items():
            causes = [self._lasting_cause(self.pools[pool_id], request, path) for pool_id in pool_ids]
            if all(causes):
                yield Stranded(workload_ids, request, " ".join(causes))

    def pools_that_could_run(self, request: Request) -> list[Pool]:
        usable = (pool for pool in self.pools.values() if not pool.archived and self._has_nodes(pool))
        return [pool for pool in usable if not why_never(self.state(pool), request)]

    def state(self, pool: Pool) -> PoolState:
        if pool.pk not in self._states:
            self._states[pool.pk] = empty_pool(pool)
        return self._states[pool.pk]

    def _lasting_cause(self, pool: Pool, request: Request, path: str) -> str:
        if pool.archived:
            return f"Pool {pool.name} is archived."
        state = self.state(pool)
        if request.project not in state.branches:
            return f"Its project has no quota in pool {pool.name} any more."
        if pool.pk in self.resized and not self._has_nodes(pool):
            return f"Pool {pool.name} has no nodes any more."
        impossible = why_never(state, request)
        if not impossible:
            return ""
        size = state.shapes.size(request.wanted)
        if too_large(state, size) or not size.charge:  # the cap on uncharged work follows the nodes too
            return impossible.reason if pool.pk in self.resized else ""
        is_on_loan = any((pool.pk, scope_id) in self._loan_parties for scope_id in lineage_of(path))
        return "" if is_on_loan else impossible.reason

    def _has_nodes(self, pool: Pool) -> bool:
        return bool(self.state(pool).nodes)

    @cached_property
    def _loan_parties(self) -> set[tuple[int, int]]:
        """By pool and scope. Their quotas change when the loan begins or ends, so their work may yet fit."""
        loans = Loan.objects.not_over().values_list("pool", "lender", "borrower")
        return {(pool_id, scope_id) for pool_id, *parties in loans for scope_id in parties}
