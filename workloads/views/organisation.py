"""The page of the site, a department or a project. It is in this app because it shows budgets."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from core.http.pagination import apply_search, numbered_page
from quotas.views.branches import branch_context
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from workloads.accounting.budgets import budgets_of, describe_period
from workloads.accounting.personal_budgets import (
    everybodys_budgets,
    for_each_person,
    may_see_each_person,
    own_budgets,
    with_names,
)
from workloads.lifecycle.dispatch import service_account_subject
from workloads.selectors.storage_limits import limits_of


def branch_page(request: HttpRequest, kind: str = Scope.Kind.SITE, name: str = "site") -> HttpResponse:
    context = branch_context(request, kind, name)
    principal = principal_of(request)
    lineage = context["lineage"][::-1]
    context["budgets"] = [*budgets_of(lineage), *own_budgets(principal, lineage)]
    context["budgets_for_each"] = [
        (owner, describe_period(owner), may_see_each_person(principal, owner)) for owner in for_each_person(lineage)
    ]
    context["storage_limits"] = limits_of(context["lineage"])
    context["service_account"] = service_account_subject(context["scope"])
    context["service_account_annotations"] = context["scope"].kubernetes_service_account.get("annotations", {}).items()
    return render(request, "quotas/branch.html", context)


def personal_budgets_page(request: HttpRequest, kind: str, name: str) -> HttpResponse:
    principal = principal_of(request)
    scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, kind)
    if not may_see_each_person(principal, scope):
        principal.require(Permission.MANAGE_MEMBERS, scope)
    budgets = everybodys_budgets(principal, [scope])
    if request.GET.get("q"):
        found_ids = set(apply_search(request, Account.objects.all(), "name", "title").values_list("pk", flat=True))
        budgets = [budget for budget in budgets if budget.person_id in found_ids]
    page = numbered_page(request, budgets)
    context = page | {"rows": with_names(page["rows"]), "scope": scope, "period": describe_period(scope)}
    return render(request, "workloads/personal_budgets.html", context)
