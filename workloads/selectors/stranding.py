"""Finds work that can never start in one of its pools, because of something that an administrator has set.

Nodes come and go by themselves, and so do loans. Work that only those keep from starting is not stranded: it waits.
"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from django.db.models import Exists, OuterRef, QuerySet

from quotas.models import Loan, Pool
from quotas.scheduler.limits import unschedulable_by_quota, unschedulable_reason
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from quotas.selectors.pool_state import empty_pool_state
from quotas.services.capacity import CapacityChange
from tenants.models.scopes import lineage_of
from workloads.models import TimelineEntry, Workload
from workloads.models.relations import pool_choices_by_workload
from workloads.models.workloads import REQUEST_FIELDS, read_request_fields, resource_request

# The kind of the timeline entry which records that a change stranded a running or paused workload.
STRANDED = "stranded"
_REQUEST_FIELDS = "project", "project__path", "pool", "preemptible", *REQUEST_FIELDS


@dataclass(frozen=True)
class StrandedGroup:
    """Workloads with the same request, which are therefore stranded for the same causes."""

    workload_ids: list[int]
    request: SchedulingRequest
    causes: dict[int, str]  # by pool id
    other_pool_ids: list[int]  # the pools of their choice in which they can still start

    @property
    def cause(self) -> str:
        return " ".join(self.causes.values())


class _GroupKey(NamedTuple):
    request: SchedulingRequest
    project_path: str
    pool_ids: tuple[int, ...]
    was_stranded: bool  # by an earlier change


class StrandedWorkFinder:
    """Compares what work can start after a change of capacity with what could start before it."""

    def __init__(self, change: CapacityChange) -> None:
        self.change = change
        self.pools = Pool.objects.in_bulk()
        self._states: dict[int, PoolState] = {}

    def among(self, workloads: QuerySet[Workload]) -> Iterator[StrandedGroup]:
        for key, workload_ids in _group_alike(workloads).items():
            causes = {}
            for pool_id in key.pool_ids:
                cause = self._lasting_cause(self.pools[pool_id], key)
                if cause:
                    causes[pool_id] = cause
            if causes:
                other_pool_ids = [pool_id for pool_id in key.pool_ids if pool_id not in causes]
                yield StrandedGroup(workload_ids, key.request, causes, other_pool_ids)

    def pools_that_could_run(self, request: SchedulingRequest) -> list[Pool]:
        return [pool for pool in self.pools.values() if not pool.archived and not _obstacle(self.state(pool), request)]

    def state(self, pool: Pool) -> PoolState:
        if pool.pk not in self._states:
            self._states[pool.pk] = empty_pool_state(pool)
        return self._states[pool.pk]

    def _lasting_cause(self, pool: Pool, key: _GroupKey) -> str:
        """Why the group can never start in the pool. Empty if it can, or if waiting may help."""
        request = key.request
        if pool.archived:
            return f"Pool {pool.name} is archived."
        state = self.state(pool)
        project = state.branches.get(request.project)
        if not project:
            return f"Its project has no quota in pool {pool.name} any more."
        obstacle = _obstacle(state, request)
        if not obstacle:
            return ""
        is_on_loan = any((pool.pk, scope_id) in self._loan_parties for scope_id in lineage_of(key.project_path))
        if is_on_loan and pool.pk not in self.change.resized:
            return ""
        if key.was_stranded or self._could_run_before(pool, request):
            return obstacle
        # A request's charge depends on the nodes that exist now. Only the GPUs that it asks for are certain.
        gpus = request.wanted.gpus * request.wanted.workers
        if is_on_loan or not gpus or not state.shapes.has_gpus:
            return ""
        size = state.shapes.size(request.wanted)._replace(charge=gpus)
        impossible = unschedulable_by_quota(state, project, request, size)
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
        """The (pool id, scope id) of lenders and borrowers. Their work may yet fit when the loan begins or ends."""
        loans = Loan.objects.not_over().values_list("pool", "lender", "borrower")
        return {(pool_id, scope_id) for pool_id, *parties in loans for scope_id in parties}


def _group_alike(workloads: QuerySet[Workload]) -> dict[_GroupKey, list[int]]:
    was_stranded = Exists(TimelineEntry.objects.filter(workload=OuterRef("pk"), kind=STRANDED))
    rows = workloads.annotate(was_stranded=was_stranded).order_by("pk")
    choices = pool_choices_by_workload(list(workloads.filter(has_pool_choices=True).values_list("pk", flat=True)))
    groups: dict[_GroupKey, list[int]] = {}
    for row in rows.values_list("pk", "was_stranded", *_REQUEST_FIELDS, named=True):
        wanted = resource_request(*read_request_fields(row))
        request = SchedulingRequest(0, row.project, wanted, preemptible=row.preemptible)
        pool_ids = tuple(choices.get(row.pk, [row.pool]))
        groups.setdefault(_GroupKey(request, row.project__path, pool_ids, row.was_stranded), []).append(row.pk)
    return groups


def _obstacle(state: PoolState, request: SchedulingRequest) -> str:
    """Why the request could not start even if the pool were idle."""
    if not state.nodes:
        return f"Pool {state.name} has no nodes any more."
    impossible = unschedulable_reason(state, request)
    return impossible.reason if impossible else ""
