"""What keeps queued work from the scheduler altogether: a spent budget, or a person's limit, which span pools."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

from django.db.models import Q, Sum

from core.db import locks
from core.db.statements import prepared
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.quantities import format_count
from workloads.accounting.budgets import Budget, budgets_of
from workloads.models import Attempt


class AdmissionChecks:
    """It reads nothing until it is asked about some work."""

    def __init__(self, *, locking: bool = False) -> None:
        """A pass is `locking`, so that two pools cannot both start a person's last GPUs."""
        self.locking = locking

    def barred(self, state: PoolState, queue: Collection[tuple[SchedulingRequest, int, str]]) -> dict[int, str]:
        """`queue` has each request with its person and its project's path, in the order in which they should pass."""
        if not queue or not state.shapes.has_gpus or not self._scopes:
            return {}
        paths = {path for *_, path in queue}
        ruling = {path: [self._scopes[key] for key in lineage_of(path) if key in self._scopes] for path in paths}
        limits = {path: [each for each in ruling[path] if each.policy_gpus_per_person is not None] for path in ruling}
        self._lock(scope for scopes in limits.values() for scope in scopes)
        reasons, ahead = {}, Counter[tuple[int, int]]()
        for request, person, path in queue:
            if not ruling[path] or not (charge := state.shapes.size(request.wanted).charge):
                continue
            held = {scope: self._held[scope.pk, person] + ahead[scope.pk, person] for scope in limits[path]}
            over = [scope for scope in held if held[scope] + charge > (scope.policy_gpus_per_person or 0)]
            budgets = (self._budgets[each.pk] for each in ruling[path] if each.budget_gpu_hours is not None)
            if budget := next((each for each in budgets if each.bars_work), None):
                reasons[request.id] = budget.sentence
            elif over:
                allows = f"{over[0].label} allows a person {format_count(over[0].policy_gpus_per_person or 0, 'GPU')} at a time"  # noqa: E501
                has = f"Its requester has {held[over[0]]} running or ahead in line; this needs {charge}"
                reasons[request.id] = f"The policy of {allows}. {has}."
            else:
                for scope in held:
                    ahead[scope.pk, person] += charge
        return reasons

    @cached_property
    def _budgets(self) -> dict[int, Budget]:
        """By scope."""
        return {budget.scope.pk: budget for budget in budgets_of(self._scopes.values())}

    @cached_property
    def _scopes(self) -> dict[int, Scope]:
        return {scope.pk: scope for scope in _ruling_scopes()}

    def _lock(self, scopes: Iterable[Scope]) -> None:
        for key in sorted({scope.pk for scope in scopes}) if self.locking else ():
            locks.lock(f"people:{key}")

    @cached_property
    def _held(self) -> Counter[tuple[int, int]]:
        """By scope and person."""
        live = Attempt.objects.filter(ended_at=None, charges_gpus=True).order_by()
        rows = live.values_list("workload__requester", "workload__requester__answers_to", "project__path")
        held: Counter[tuple[int, int]] = Counter()
        for own, answers_to, path, charge in rows.annotate(total=Sum("charge")):
            for key in self._scopes.keys() & lineage_of(path):
                held[key, answers_to or own] += charge
        return held


@prepared
def _ruling_scopes() -> Any:
    return Scope.objects.filter(Q(budget_gpu_hours__isnull=False) | Q(policy_gpus_per_person__isnull=False))
