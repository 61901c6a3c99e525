"""The organisation's tree, and the pages of a department or a project."""

from typing import Any, NamedTuple

from django.db.models import Prefetch, Q, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.urls import reverse

from core.http.pagination import apply_search, numbered_page
from quotas.models import Loan, Quota, QuotaRequest
from quotas.rules.policies import Policy
from quotas.selectors.unmanaged_pods import visible_unmanaged_pods
from quotas.services.branches import save_branch
from quotas.services.loans import may_end_loan
from quotas.specs.branches import DepartmentSpec, ProjectSpec
from quotas.views.branch_form import BranchForm, may_archive_or_restore
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Grant, Scope
from tenants.selectors.ends import describe_scope_end
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import ScopeField

MAX_MEMBERS_SHOWN = 100


_MAX_ROWS_SHOWN = 100  # of the scopes inside, and of loans
_MAX_REQUESTS_SHOWN = 10


class _LoanRow(NamedTuple):
    loan: Loan
    lender: str | None  # None if the reader may not see that side
    borrower: str | None
    may_end: bool


def branch_context(request: HttpRequest, kind: str, name: str) -> dict[str, Any]:
    """What the page of the site, a department or a project shows, but for its budgets, which `workloads` adds."""
    principal = principal_of(request)
    visible = Scope.objects.visible_to(principal)
    if kind == Scope.Kind.SITE:
        scope = Scope.objects.site()
        access_url = reverse("organisation-access")
    else:
        scope = visible.filter(kind=kind).fetch(name, kind)
        access_url = reverse("branch-access", args=[kind, scope.name])
    inside = apply_search(request, visible.filter(path__startswith=scope.path).exclude(pk=scope.pk), "name", "title")
    page = numbered_page(request, inside.without_rules().in_tree_order(), _MAX_ROWS_SHOWN)
    prefetch_related_objects(page["rows"], Prefetch("quotas", Quota.objects.standing().select_related("pool")))
    grants = Grant.objects.visible_to(principal).filter(scope__in=scope.lineage).with_related()
    lineage = Policy.for_scope(scope).scopes
    quota_requests = QuotaRequest.objects.visible_to(principal).filter(scope=scope).with_related()
    unmanaged_pods = visible_unmanaged_pods(principal) if scope.namespace else []
    return {
        **page,
        "scope": scope,
        "scope_value": ScopeField.value_for(scope),
        "above": Scope.objects.filter(pk__in=scope.lineage[1:-1]).in_tree_order(),
        "lineage": lineage,
        "access_url": access_url,
        "quotas": scope.quotas.standing().select_related("pool"),
        "quota_requests": quota_requests.order_by("-pk")[:_MAX_REQUESTS_SHOWN],
        "loans": _loan_rows(principal, scope),
        "unmanaged": [pod for pod in unmanaged_pods if pod.project == scope],
        "rules": _rule_rows(lineage),
        "default_labels": [owner for owner in reversed(lineage) if owner.labels],
        "grants": grants.order_by("-scope__path", "account__name")[:MAX_MEMBERS_SHOWN],
        "has_more_members": grants[MAX_MEMBERS_SHOWN:].exists(),
        "sees_members": principal.can(Permission.VIEW, scope),
        "has_statements": scope.kind == Scope.Kind.DEPARTMENT and principal.can(Permission.VIEW, scope),
        "may_ask": principal.can(Permission.REQUEST_QUOTA, scope) and scope.is_open,
        "may_lend": scope.parent and principal.can(Permission.ORGANISE, scope.parent) and scope.is_open,
        "end_notice": describe_scope_end(scope) if scope.earliest_end and not scope.archived else "",
        "may_rename": principal.can_above(Permission.ORGANISE, scope),
        "may_restore": scope.archived and may_archive_or_restore(principal, scope),
        "may_organise": principal.can(Permission.ORGANISE, scope),
        "may_manage_members": principal.can(Permission.MANAGE_MEMBERS, scope),
    }


def _loan_rows(principal: Principal, scope: Scope) -> list[_LoanRow]:
    """The scope's own loans, and those between its children."""
    loans = Loan.objects.visible_to(principal).filter(Q(lender=scope) | Q(borrower=scope) | Q(lender__parent=scope))
    return [
        _LoanRow(
            loan,
            lender=loan.visible_name(loan.lender, principal),
            borrower=loan.visible_name(loan.borrower, principal),
            may_end=may_end_loan(principal, loan),
        )
        for loan in loans.not_over().with_related().order_by("starts_at")[:_MAX_ROWS_SHOWN]
    ]


def _rule_rows(lineage: list[Scope]) -> list[tuple[Scope, str, dict[str, Any]]]:
    """The approval rules and then the policies that hold, the nearest first: the owner, the section and its values."""
    rows = []
    for section in "approval", "policy":
        for owner in reversed(lineage):
            values = owner.settings_under(section)
            for key, allowed in values.pop("label_values", {}).items():
                values[f"label {key}"] = ", ".join(allowed)
            if "required_labels" in values:
                values["required_labels"] = ", ".join(values["required_labels"])
            if values:
                rows.append((owner, section, values))
    return rows


def edit_branch(request: HttpRequest, kind: str, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    scope = Scope.objects.visible_to(principal).filter(kind=kind).fetch(name, kind) if name else None
    if scope:
        principal.require(Permission.ORGANISE, scope)
    principal.require_somewhere(Permission.ORGANISE)
    form = BranchForm(request, kind, scope)
    return handle_edit_form(
        request,
        form,
        scope,
        noun=kind,
        spec_class=ProjectSpec if kind == Scope.Kind.PROJECT else DepartmentSpec,
        save=save_branch,
        back=reverse("organisation"),
        template="quotas/branch_form.html",
        scope=scope,
    )
