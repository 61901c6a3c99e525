"""The page of the site, a department or a project. It is in this app because it shows budgets."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from quotas.views.branches import branch_context
from tenants.models import Scope
from workloads.accounting.budgets import budgets_of
from workloads.lifecycle.dispatch import service_account_subject
from workloads.selectors.storage_limits import limits_of


def branch_page(request: HttpRequest, kind: str = Scope.Kind.SITE, name: str = "site") -> HttpResponse:
    context = branch_context(request, kind, name)
    context["budgets"] = budgets_of(reversed(context["lineage"]))
    context["storage_limits"] = limits_of(context["lineage"])
    context["service_account"] = service_account_subject(context["scope"])
    context["service_account_annotations"] = context["scope"].kubernetes_service_account.get("annotations", {}).items()
    return render(request, "quotas/branch.html", context)
