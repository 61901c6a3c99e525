"""What keeps queued work from the scheduler altogether: a spent budget, or a person's limit, which span pools."""

from collections import Counter
from collections.abc import Iterable

from django.db.models import Q

from quotas.scheduler.state import PoolState
from quotas.scheduler.work import Request
from tenants import locks
from tenants.models import Scope
from turnwell.quantities import counted
from workloads.budgets import budgets_of
from workloads.models import Attempt


class Gates:
    def __init__(self, state: PoolState, *, locking: bool) -> None:
        """A pass is `locking`, so that two pools cannot both start a person's last GPUs."""
        self.state, self.locking = state, locking
        ruled = Q(budget_gpu_hours__isnull=False) | Q(policy_gpus_per_person__isnull=False)
        self.scopes = list(Scope.objects.filter(ruled).order_by("pk"))

    def barred(self, queue: Iterable[tuple[Request, int, str]]) -> dict[int, str]:
        """`queue` has each request with its person and its project's path, in the order in which they should pass."""
        if not self.scopes or not self.state.shapes.has_gpus or not (queue := list(queue)):
            return {}
        paths = {path for *_, path in queue}
        scopes = [scope for scope in self.scopes if any(path.startswith(scope.path) for path in paths)]
        spent = [budget for budget in budgets_of(scopes) if budget.bars_work]
        held = {scope: self._held_in(scope) for scope in scopes if scope.policy_gpus_per_person is not None}
        reasons = {}
        for request, person, path in queue:
            if not (charge := self.state.shapes.size(request.wanted).charge):
                continue
            limits = [scope for scope in held if path.startswith(scope.path)]
            over = [scope for scope in limits if held[scope][person] + charge > (scope.policy_gpus_per_person or 0)]
            if budget := next((each for each in spent if path.startswith(each.scope.path)), None):
                reasons[request.id] = budget.sentence
            elif over:
                allows = (
                    f"{over[0].label} allows a person {counted(over[0].policy_gpus_per_person or 0, 'GPU')} at a time"
                )
                ahead = f"Its requester has {held[over[0]][person]} running or ahead in line; this needs {charge}"
                reasons[request.id] = f"The policy of {allows}. {ahead}."
            else:
                for scope in limits:
                    held[scope][person] += charge
        return reasons

    def _held_in(self, scope: Scope) -> Counter[int]:
        if self.locking:
            locks.lock(f"people:{scope.pk}")
        live = Attempt.objects.filter(ended_at=None, charges_gpus=True, workload__project__path__startswith=scope.path)
        held: Counter[int] = Counter()
        for own, answers_to, charge in live.values_list(
            "workload__requester", "workload__requester__answers_to", "charge"
        ):
            held[answers_to or own] += charge
        return held
