"""Keeps track of who has spent a budget for each person, for a snapshot that lives through many cycles."""

from collections.abc import Collection, Sequence

from django.utils import timezone

from tenants.models import Scope
from workloads.accounting.budgets import periods_of
from workloads.accounting.personal_budgets import personal_budgets
from workloads.accounting.scope_spending import people_spending


class SpentPeople:
    """Reads everybody once. After that it reads only the people whose work has run, since nobody else's sum changes."""

    def __init__(self, scopes: Sequence[Scope]) -> None:
        self._scopes = scopes
        self._periods = periods_of(scopes)
        self._read_at = timezone.now()
        self._running_ids = people_spending(self._periods)  # An attempt may yet be found to have ended long ago.
        self.reasons = read_spent_people(scopes, None)

    def has_new_period(self) -> bool:
        return periods_of(self._scopes) != self._periods

    def doubt(self, person_ids: Collection[int]) -> None:
        """These people are read at the next update, whether or not their work has run."""
        self._running_ids.update(person_ids)

    def update(self) -> set[int]:
        """Returns the people for whom a budget has come to block work, or has ceased to."""
        now = timezone.now()
        recent_ids = people_spending(self._periods, since=self._read_at)
        person_ids = recent_ids | self._running_ids
        self._read_at = now
        self._running_ids = recent_ids
        reasons = read_spent_people(self._scopes, person_ids)
        changed_ids = set()
        for person_id in person_ids:
            if self.reasons.pop(person_id, {}).keys() != reasons.get(person_id, {}).keys():
                changed_ids.add(person_id)
        self.reasons |= reasons
        return changed_ids


def read_spent_people(scopes: Sequence[Scope], person_ids: Collection[int] | None) -> dict[int, dict[int, str]]:
    """By the ids of a person and a scope, the messages of the budgets that let none of that person's work start."""
    reasons: dict[int, dict[int, str]] = {}
    for budget in personal_budgets(scopes, person_ids):
        if budget.blocks_work:
            reasons.setdefault(budget.person_id, {})[budget.scope.pk] = budget.status_message
    return reasons
