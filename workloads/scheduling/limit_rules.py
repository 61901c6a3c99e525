"""The limits that span pools, and that the pure scheduler does not know of: budgets, and GPUs per person."""

from collections.abc import Collection, Iterable
from functools import cached_property

from core.db import locks
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.quantities import format_count, rounded_gpus
from workloads.accounting.budgets import budgets_of
from workloads.accounting.personal_budgets import for_each_person, unspent_budgets
from workloads.accounting.personal_limits import GpusPerPerson
from workloads.scheduling.ordered_limit import Candidate
from workloads.scheduling.spent_people import SpentPeople, read_spent_people


class LimitRules:
    """Makes no query until it is asked about a project. It reads the budgets once, unless it is told to again."""

    def __init__(self) -> None:
        self._scopes_by_path: dict[str, list[Scope]] = {}
        self._spent_budgets: dict[int, str] | None = None
        self._spent_people: SpentPeople | None = None

    def budget_reason(self, project_path: str, person_id: int) -> str:
        """Why a budget lets none of the person's work start in the project, or nothing."""
        budgeted = [scope for scope in self._scopes_above(project_path) if scope.has_budget]
        if not budgeted:
            return ""
        if self._spent_budgets is None:
            self._spent_budgets = _read_spent_budgets(self._scopes.values())
        reason = _first_budget_reason(budgeted, self._spent_budgets)
        if reason or not _blocking_for_each_person(budgeted):
            return reason
        if not self._spent_people:
            self._spent_people = SpentPeople(_blocking_for_each_person(self._scopes.values()))
        return _first_budget_reason(budgeted, self._spent_people.reasons.get(person_id, {}))

    def have_budgets_changed(self) -> bool:
        """Whether a budget has been spent, or renewed, for everybody since they were read."""
        if self._spent_budgets is None:
            return False
        if self._spent_people and self._spent_people.has_new_period():
            return True
        return _read_spent_budgets(self._scopes.values()).keys() != self._spent_budgets.keys()

    def update_personal_budgets(self) -> set[int]:
        """Returns the people whose own budgets have come to block their work, or have ceased to."""
        return self._spent_people.update() if self._spent_people else set()

    def limits_people(self, project_path: str) -> bool:
        return any(scope.policy_gpus_per_person is not None for scope in self._scopes_above(project_path))

    def is_over_limit(self, person_id: int, project_path: str) -> bool:
        """Whether the person runs more than a limit allows. Only a lower limit or a hand-over can bring that about."""
        if not self.limits_people(project_path):
            return False
        return bool(self._first_usage.exceeded_limit(self._scopes_above(project_path), person_id, gpus=0))

    def take_personal_gpus(self, usage: GpusPerPerson, candidate: Candidate) -> str:
        """Adds the candidate to `usage`, or else returns why its person may not have that many GPUs."""
        person_id = candidate.request.person
        scope = usage.exceeded_limit(self._scopes_above(candidate.project_path), person_id, candidate.usage)
        if not scope:
            usage.add(person_id, candidate.project_path, candidate.usage)
            return ""
        limit = format_count(scope.policy_gpus_per_person or 0, "GPU")
        held = rounded_gpus(usage.held(scope, person_id))
        return (
            f"The policy of {scope.label} allows a person {limit} at a time. "
            f"Its requester has {held} running or ahead in line; this needs {rounded_gpus(candidate.usage)}."
            " To start sooner, pause or cancel some of that work."
        )

    def confirm(self, candidates: Collection[Candidate]) -> dict[int, str]:
        """Checks the winners of a cycle against the database. Returns why some may not go ahead after all, by id.

        The personal limits stay locked until the transaction ends, so two pools cannot both start a person's last GPUs.
        """
        scopes = {scope for candidate in candidates for scope in self._scopes_above(candidate.project_path)}
        if not scopes:
            return {}
        for scope_id in sorted(scope.pk for scope in scopes if scope.policy_gpus_per_person is not None):
            locks.lock(f"people:{scope_id}")
        people = {candidate.request.person for candidate in candidates if self.limits_people(candidate.project_path)}
        usage = GpusPerPerson.running(people)
        spent_budgets = _read_spent_budgets(scopes)
        spent_people = read_spent_people(
            _blocking_for_each_person(scopes), {candidate.request.person for candidate in candidates}
        )
        if self._spent_people:
            self._spent_people.doubt(spent_people)
        reasons = {}
        for candidate in sorted(candidates):
            spent = spent_people.get(candidate.request.person, {}) | spent_budgets
            budget_reason = _first_budget_reason(self._scopes_above(candidate.project_path), spent)
            reason = budget_reason or self.take_personal_gpus(usage, candidate)
            if reason:
                reasons[candidate.request.id] = reason
        return reasons

    def _scopes_above(self, project_path: str) -> list[Scope]:
        if project_path not in self._scopes_by_path:
            scopes = [self._scopes[scope_id] for scope_id in lineage_of(project_path) if scope_id in self._scopes]
            self._scopes_by_path[project_path] = scopes
        return self._scopes_by_path[project_path]

    @cached_property
    def _first_usage(self) -> GpusPerPerson:
        return GpusPerPerson.running(None)

    @cached_property
    def _scopes(self) -> dict[int, Scope]:
        """The scopes that have a budget or a personal limit."""
        return (Scope.objects.with_budget() | Scope.objects.exclude(policy_gpus_per_person=None)).in_bulk()


def _read_spent_budgets(scopes: Iterable[Scope]) -> dict[int, str]:
    """By scope id, the messages of the budgets that let nothing start."""
    blocking = [scope for scope in scopes if scope.budget_when_spent != "warn"]
    budgets = *unspent_budgets(blocking), *budgets_of(blocking)
    return {budget.scope.pk: budget.status_message for budget in budgets if budget.blocks_work}


def _blocking_for_each_person(scopes: Iterable[Scope]) -> list[Scope]:
    return [scope for scope in for_each_person(scopes) if scope.budget_when_spent != "warn"]


def _first_budget_reason(scopes: Iterable[Scope], spent_budgets: dict[int, str]) -> str:
    return next((spent_budgets[scope.pk] for scope in scopes if scope.pk in spent_budgets), "")
