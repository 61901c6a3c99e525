"""Budgets for each person. A service account's hours count as those of the person who answers for it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from math import floor

from django.db.models import Q

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from workloads.accounting.budgets import Budget, describe_period, periods_of
from workloads.accounting.scope_spending import people_spending, spent_by_person

_READER = "You"


@dataclass(frozen=True)
class PersonalBudget(Budget):
    """One person's budget in a scope."""

    person_id: int
    person_name: str | None = None  # see `with_names`
    subject: str = "Its requester"  # what the message calls the person

    @property
    def status_message(self) -> str:
        has, their = ("have", "your") if self.subject == _READER else ("has", "their")
        spent = floor(self.spent * 10) / 10
        hours = f"{_format_hours(spent)} of {their} own {self.gpu_hours:,} GPU-hours in {self.scope.name}"
        left = "" if self.state == "spent" else f" That leaves {_format_hours(self.gpu_hours - spent)}."
        return self._with_effect(f"{self.subject} {has} spent {hours} for {describe_period(self.scope)}.{left}")

    @property
    def charged_attempts(self) -> Q:
        return super().charged_attempts & Q(requester__in=Account.objects.counting_as(self.person_id))


def _format_hours(hours: float) -> str:
    return f"{hours:,.1f}".removesuffix(".0")


def for_each_person(scopes: Iterable[Scope]) -> list[Scope]:
    return [scope for scope in scopes if scope.budget_gpu_hours_per_person is not None]


def personal_budgets(scopes: Iterable[Scope], person_ids: Collection[int] | None = None) -> list[PersonalBudget]:
    """Of these people or of everybody, in each scope in which they have spent anything."""
    budgeted = {scope.pk: scope for scope in for_each_person(scopes)}
    periods = periods_of(budgeted.values())
    return [
        PersonalBudget(
            budgeted[scope_id],
            budgeted[scope_id].budget_gpu_hours_per_person or 0,
            seconds / 3600,
            *periods[scope_id],
            person_id,
        )
        for (scope_id, person_id), seconds in spent_by_person(periods, person_ids).items()
    ]


def unspent_budgets(scopes: Iterable[Scope], person_id: int = 0) -> list[PersonalBudget]:
    """Those of somebody who has spent nothing. One that blocks work, as outside a term, blocks everybody's."""
    budgeted = for_each_person(scopes)
    periods = periods_of(budgeted)
    return [
        PersonalBudget(scope, scope.budget_gpu_hours_per_person or 0, 0, *periods[scope.pk], person_id)
        for scope in budgeted
    ]


def budgets_of_person(scopes: Iterable[Scope], person_id: int) -> list[PersonalBudget]:
    """One for each of the scopes that has a budget for each person, in the order given."""
    budgeted = for_each_person(scopes)
    spent = {budget.scope.pk: budget for budget in personal_budgets(budgeted, [person_id])}
    return [spent.get(budget.scope.pk, budget) for budget in unspent_budgets(budgeted, person_id)]


def own_budgets(principal: Principal, scopes: Iterable[Scope]) -> list[PersonalBudget]:
    """The principal's, in those of the scopes inside which they may submit."""
    account = principal.account
    if not account:
        return []
    usable = [scope for scope in for_each_person(scopes) if principal.can_within(Permission.SUBMIT, scope)]
    budgets = budgets_of_person(usable, account.responsible_id)
    if account.answers_to_id:
        return with_names(budgets)
    return [replace(budget, person_name=account.name, subject=_READER) for budget in budgets]


def budgets_in_use(scopes: Iterable[Scope]) -> list[PersonalBudget]:
    """Those of the people whose work runs there now."""
    budgeted = for_each_person(scopes)
    person_ids = people_spending({scope.pk for scope in budgeted})
    budgets = personal_budgets(budgeted, person_ids)
    # Before a term, running work has spent nothing of it.
    outside = [budget for budget in unspent_budgets(budgeted) if budget.is_outside_term]
    return [budget for budget in budgets if not budget.is_outside_term] + [
        replace(budget, person_id=person_id) for budget in outside for person_id in people_spending({budget.scope.pk})
    ]


def may_see_each_person(principal: Principal, scope: Scope) -> bool:
    permissions = Permission.MANAGE_MEMBERS, Permission.MANAGE_WORKLOADS, Permission.ORGANISE
    return any(principal.can(permission, scope) for permission in permissions)


def everybodys_budgets(principal: Principal, scopes: Iterable[Scope]) -> list[PersonalBudget]:
    """For administrators: those of all who have spent anything, by scope, and then the most spent first."""
    budgets = personal_budgets(scope for scope in for_each_person(scopes) if may_see_each_person(principal, scope))
    return sorted(budgets, key=lambda budget: (budget.scope.path, -budget.spent, budget.person_id))


def with_names(budgets: Collection[PersonalBudget]) -> list[PersonalBudget]:
    names = dict(Account.objects.filter(pk__in={budget.person_id for budget in budgets}).values_list("pk", "name"))
    return [replace(budget, person_name=names[budget.person_id], subject=names[budget.person_id]) for budget in budgets]
