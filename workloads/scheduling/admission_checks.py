"""The limits that span pools, and so are checked before the scheduler sees a request: budgets, and GPUs per person."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from django.db.models import Q

from core.db import locks
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.quantities import format_count
from workloads.accounting.budgets import Budget, budgets_of
from workloads.accounting.personal_limits import GpusPerPerson


class Candidate(NamedTuple):
    request: SchedulingRequest
    person_id: int  # the requester, or the person who answers for a service account
    project_path: str


class AdmissionChecks:
    """Makes no query until it has a candidate to check."""

    def __init__(self, *, locking: bool = False) -> None:
        """A scheduling cycle passes `locking`, so that two pools cannot both start a person's last GPUs."""
        self.locking = locking

    def blocking_reasons(self, state: PoolState, candidates: Collection[Candidate]) -> dict[int, str]:
        """Why each blocked request may not start, by id. A candidate that passes counts against those after it."""
        if not candidates or not state.shapes.has_gpus or not self._scopes:
            return {}
        paths = {candidate.project_path for candidate in candidates}
        scopes_by_path = {path: self._scopes_above(path) for path in paths}
        usage = self._usage_under_limits(scope for scopes in scopes_by_path.values() for scope in scopes)
        reasons = {}
        for request, person_id, project_path in candidates:
            scopes = scopes_by_path[project_path]
            gpus = state.shapes.size(request.wanted).charge if scopes else 0
            if not gpus:
                continue
            reason = self._budget_reason(scopes) or _personal_limit_reason(usage, scopes, person_id, gpus)
            if reason:
                reasons[request.id] = reason
            else:
                usage.add(person_id, project_path, gpus)
        return reasons

    def _scopes_above(self, project_path: str) -> list[Scope]:
        return [self._scopes[scope_id] for scope_id in lineage_of(project_path) if scope_id in self._scopes]

    def _usage_under_limits(self, scopes: Iterable[Scope]) -> GpusPerPerson:
        """Locks the personal limits among these scopes, and only then reads what people are running."""
        limiting_ids = {scope.pk for scope in scopes if scope.policy_gpus_per_person is not None}
        if not limiting_ids:
            return GpusPerPerson()
        if self.locking:
            for scope_id in sorted(limiting_ids):
                locks.lock(f"people:{scope_id}")
        return self._running.copy()

    def _budget_reason(self, scopes: list[Scope]) -> str:
        for scope in scopes:
            if scope.budget_gpu_hours is not None and self._budgets[scope.pk].blocks_work:
                return self._budgets[scope.pk].status_message
        return ""

    @cached_property
    def _scopes(self) -> dict[int, Scope]:
        """The scopes that have a budget or a personal limit."""
        return Scope.objects.filter(
            Q(budget_gpu_hours__isnull=False) | Q(policy_gpus_per_person__isnull=False)
        ).in_bulk()

    @cached_property
    def _budgets(self) -> dict[int, Budget]:
        return {budget.scope.pk: budget for budget in budgets_of(self._scopes.values())}

    @cached_property
    def _running(self) -> GpusPerPerson:
        return GpusPerPerson.running()


def _personal_limit_reason(usage: GpusPerPerson, scopes: list[Scope], person_id: int, gpus: int) -> str:
    scope = usage.exceeded_limit(scopes, person_id, gpus)
    if not scope:
        return ""
    limit = format_count(scope.policy_gpus_per_person or 0, "GPU")
    return (
        f"The policy of {scope.label} allows a person {limit} at a time. "
        f"Its requester has {usage.held(scope, person_id)} running or ahead in line; this needs {gpus}."
    )
