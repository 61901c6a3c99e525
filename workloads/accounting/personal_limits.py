"""Counts GPUs for each person, against the limit that a policy's `gpus_per_person` sets for a branch.

A part of a GPU counts as that part, so four quarters are one GPU. A service account's GPUs count as those of the person
who answers for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Self

from django.db.models import Q, Sum

from tenants.models import Account, Scope
from tenants.models.scopes import lineage_of
from workloads.models import Attempt, Workload
from workloads.models.attempts import USED_GPUS
from workloads.models.workloads import COUNTED_USAGE
from workloads.specs.states import ACTIVE, State

_DIGITS = 6  # Sums are rounded to these, so that seven sevenths are exactly one GPU.


class GpusPerPerson:
    def __init__(self) -> None:
        self._gpus = defaultdict[tuple[int, int], float](float)  # by the ids of a scope and a person

    @classmethod
    def running(cls, person_ids: Collection[int] | None) -> Self:
        """What the live attempts of these people use, or with None those of everybody."""
        usage = cls()
        live = Attempt.objects.filter(ended_at=None, charges_gpus=True).order_by()
        if person_ids is not None:
            if not person_ids:
                return usage
            accounts = Account.objects.filter(Q(pk__in=person_ids) | Q(answers_to__in=person_ids))
            live = live.filter(workload__requester__in=accounts)
        rows = live.values_list("workload__requester", "workload__requester__answers_to", "project__path")
        for requester_id, responsible_id, project_path, gpus in rows.annotate(total=Sum(USED_GPUS)):
            usage.add(responsible_id or requester_id, project_path, gpus)
        return usage

    @classmethod
    def running_or_queued(cls, person_id: int) -> Self:
        """What one person's workloads ask for, if they are running or would be ahead of a new request."""
        usage = cls()
        accounts = list(Account.objects.counting_as(person_id))
        workloads = Workload.objects.filter(requester__in=accounts, state__in=[State.QUEUED, *ACTIVE])
        workloads = workloads.filter(is_array=False, awaits_slot=False, is_blocked=False)
        for project_path, gpus in workloads.values_list("project__path").annotate(total=Sum(COUNTED_USAGE)):
            usage.add(person_id, project_path, gpus)
        return usage

    def add(self, person_id: int, project_path: str, gpus: float) -> None:
        for scope_id in lineage_of(project_path):
            self._gpus[scope_id, person_id] += gpus

    def held(self, scope: Scope, person_id: int) -> float:
        return self._gpus.get((scope.pk, person_id), 0)

    def room(self, scopes: Iterable[Scope], person_id: int) -> dict[Scope, float]:
        """How many more GPUs the person may have, in each of the scopes that set a limit."""
        return {
            scope: round(scope.policy_gpus_per_person - self.held(scope, person_id), _DIGITS)
            for scope in scopes
            if scope.policy_gpus_per_person is not None
        }

    def exceeded_limit(self, scopes: Iterable[Scope], person_id: int, gpus: float) -> Scope | None:
        """The first of the scopes whose limit the person would exceed with this many more GPUs."""
        needed = round(gpus, _DIGITS)
        return next((scope for scope, room in self.room(scopes, person_id).items() if needed > room), None)
