"""Finds work that can never start in one of its pools, because of something that an administrator has set.

Nodes come and go by themselves, and so do loans. Work that only those keep from starting is not stranded: it waits.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from quotas.models import Loan, Pool
from quotas.scheduler.limits import unschedulable_by_quota, unschedulable_reason
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.capacity import CapacityChange
from tenants.models.scopes import lineage_of
from workloads.models import TimelineEntry, Workload
from workloads.models.relations import pool_choices_by_workload
from workloads.models.workloads import launcher_request

# The kind of a timeline entry. A change has stranded the workload while it was running or paused.
STRANDED = "stranded"
_SHAPE = "project", "project__path", "pool", "gpus", "cpu", "memory", "workers", "launcher", "preemptible"


@dataclass(frozen=True)
class StrandedGroup:
    """Workloads that are alike, and so have the same causes."""

    workload_ids: list[int]
    request: SchedulingRequest
    causes: dict[int, str]  # by pool
    other_pool_ids: list[int]  # those of their pools that are left

    @property
    def cause(self) -> str:
        return " ".join(self.causes.values())


class StrandedWorkFinder:
    def __init__(self, change: CapacityChange) -> None:
        self.change = change
        self.pools = Pool.objects.in_bulk()
        self._states: dict[int, PoolState] = {}

    def among(self, workloads: QuerySet[Workload]) -> Iterator[StrandedGroup]:
        alike: dict[tuple[Any, ...], list[int]] = {}
        was_stranded = Exists(TimelineEntry.objects.filter(workload=OuterRef("pk"), kind=STRANDED))
        rows = workloads.order_by("pk").values_list("pk", was_stranded, *_SHAPE)
        choices = pool_choices_by_workload(list(workloads.filter(has_pool_choices=True).values_list("pk", flat=True)))
        for pk, is_marked, project, path, pool_id, gpus, cpu, memory, workers, launcher, preemptible in rows:
            wanted = ResourceRequest(gpus, cpu, memory, workers, launcher_request(launcher))
            request = SchedulingRequest(0, project, wanted, preemptible=preemptible)
            alike.setdefault((request, path, tuple(choices.get(pk, [pool_id])), is_marked), []).append(pk)
        for (request, path, pool_ids, is_marked), workload_ids in alike.items():
            causes = {}
            for pool_id in pool_ids:
                cause = self._lasting_cause(self.pools[pool_id], request, path, is_marked)
                if cause:
                    causes[pool_id] = cause
            if causes:
                yield StrandedGroup(workload_ids, request, causes, [key for key in pool_ids if key not in causes])

    def pools_that_could_run(self, request: SchedulingRequest) -> list[Pool]:
        return [pool for pool in self.pools.values() if not pool.archived and not _obstacle(self.state(pool), request)]

    def state(self, pool: Pool) -> PoolState:
        if pool.pk not in self._states:
            self._states[pool.pk] = empty_pool_state(pool)
        return self._states[pool.pk]

    def _lasting_cause(self, pool: Pool, request: SchedulingRequest, path: str, is_marked: bool) -> str:
        if pool.archived:
            return f"Pool {pool.name} is archived."
        state = self.state(pool)
        project = state.branches.get(request.project)
        if not project:
            return f"Its project has no quota in pool {pool.name} any more."
        obstacle = _obstacle(state, request)
        if not obstacle:
            return ""
        is_on_loan = any((pool.pk, scope_id) in self._loan_parties for scope_id in lineage_of(path))
        if is_on_loan and pool.pk not in self.change.resized:
            return ""
        if is_marked or self._could_run_before(pool, request):
            return obstacle
        # What it is charged follows the nodes that are there now. Only the GPUs that it asks for are certain.
        gpus = request.wanted.gpus * request.wanted.workers
        if is_on_loan or not gpus or not state.shapes.has_gpus:
            return ""
        impossible = unschedulable_by_quota(
            state, project, request, state.shapes.size(request.wanted)._replace(charge=gpus)
        )
        return impossible.reason if impossible else ""

    def _could_run_before(self, pool: Pool, request: SchedulingRequest) -> bool:
        before = self.change.before.get(pool.pk)
        if not before:
            return False
        if pool.pk not in self.change.resized:  # a node may have gone meanwhile, which is not the change's doing
            branches = before.branches
            before = copy(self.state(pool))
            before.branches = branches
        return not _obstacle(before, request)

    @cached_property
    def _loan_parties(self) -> set[tuple[int, int]]:
        """By pool and scope. Their quotas change when the loan begins or ends, so their work may yet fit."""
        loans = Loan.objects.not_over().values_list("pool", "lender", "borrower")
        return {(pool_id, scope_id) for pool_id, *parties in loans for scope_id in parties}


def _obstacle(state: PoolState, request: SchedulingRequest) -> str:
    """Why the request could not start even if the pool were idle."""
    if not state.nodes:
        return f"Pool {state.name} has no nodes any more."
    impossible = unschedulable_reason(state, request)
    return impossible.reason if impossible else ""


Stranded = StrandedGroup  # MOVED

StrandedWork = StrandedWorkFinder  # MOVED
