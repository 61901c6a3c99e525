"""The form that makes a loan, and the button that ends one."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils.text import capfirst
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, UtcTimeField
from quotas.models import Loan
from quotas.services.loans import create_loan, end_loan
from quotas.specs.periods import LoanSpec
from quotas.views.choices import pool_choices, scopes_with_quota_set_by
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.views.forms import SpecForm, handle_form


class LoanForm(SpecForm):
    lender = SelectField("From", required=True)
    borrower = SelectField("To", "One that is in the same department.", required=True)
    pool = SelectField("Pool")
    gpus = TextField("How many GPUs", "They move from one guarantee to the other.", required=True)
    starts_at = UtcTimeField("Start", "Empty: now.")
    ends_at = UtcTimeField("End", "They go back by themselves.", required=True)
    reason = TextField("Why", example="A paper's deadline")

    def document(self) -> dict[str, Any]:
        """A side is chosen as kind:name, while the spec has two names and one kind."""
        document = super().document()
        lender_kind, _, lender = document["lender"].rpartition(":")
        borrower_kind, _, borrower = document["borrower"].rpartition(":")
        kind = lender_kind if lender_kind and lender_kind == borrower_kind else None
        return document | {"lender": lender, "borrower": borrower, "kind": kind}


def new_loan(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    form = LoanForm(request)
    scopes = scopes_with_quota_set_by(principal)
    names = scopes.select_related("parent").only("kind", "name", "parent__kind", "parent__name")
    sibling_groups: dict[str, list[tuple[str, str]]] = {}
    for scope in names.order_by("parent__path", "name"):
        assert scope.parent
        siblings = sibling_groups.setdefault(f"In {scope.parent.label}", [])
        siblings.append((f"{scope.kind}:{scope.name}", capfirst(scope.label)))
    for side in "lender", "borrower":
        form.fields[side].widget.choices = [("", "Choose"), *sibling_groups.items()]
    form.fields["pool"].widget.choices = pool_choices(principal, scopes, form["lender"].value() or "")

    def save(document: dict[str, Any]) -> HttpResponse:
        loan = create_loan(principal, LoanSpec.parse(document))
        messages.success(request, f"The loan of {loan.label} holds {loan.when}.")
        return redirect(loan.lender.url)

    return handle_form(request, form, save, title="Lend guaranteed GPUs", button="Lend", back=reverse("organisation"))


@require_POST
def end_loan_view(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    loan = end_loan(principal, get_object_or_404(Loan.objects.visible_to(principal).with_related(), pk=pk))
    messages.success(request, f"The loan of {loan.label} is {loan.state}.")
    return redirect(loan.lender.url)
