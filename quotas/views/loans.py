from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, UtcTimeField
from quotas.models import Loan
from quotas.services.loans import create_loan, end_loan
from quotas.specs.periods import LoanSpec
from quotas.views.pool_choices import pool_choices
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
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
        document = super().document()
        (kind, _, lender), (other, _, borrower) = (document[side].rpartition(":") for side in ("lender", "borrower"))
        return document | {"lender": lender, "borrower": borrower, "kind": kind if kind and kind == other else None}


def new_loan(request: HttpRequest) -> HttpResponse:
    principal, form = principal_of(request), LoanForm(request)
    principal.require_somewhere(Permission.ORGANISE)
    scopes = Scope.objects.filter(principal.where(Permission.ORGANISE, "parent"), parent__isnull=False, archived=False)
    families: dict[str, list[tuple[str, str]]] = {}
    for scope in (
        scopes.select_related("parent")
        .only("kind", "name", "parent__kind", "parent__name")
        .order_by("parent__path", "name")
    ):
        family = families.setdefault(f"In {scope.parent and scope.parent.label}", [])
        family.append((f"{scope.kind}:{scope.name}", scope.label.capitalize()[0] + scope.label[1:]))
    for side in "lender", "borrower":
        form.fields[side].widget.choices = [("", "Choose"), *families.items()]
    form.fields["pool"].widget.choices = pool_choices(principal, scopes, form["lender"].value() or "")

    def act(document: dict[str, Any]) -> HttpResponse:
        loan = create_loan(principal, LoanSpec.parse(document))
        messages.success(request, f"The loan of {loan.label} holds {loan.when}.")
        return redirect(loan.lender.url)

    return handle_form(request, form, act, title="Lend guaranteed GPUs", button="Lend", back="/organisation/")


@require_POST
def give_back(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    loan = end_loan(principal, get_object_or_404(Loan.objects.visible_to(principal).with_related(), pk=pk))
    messages.success(request, f"The loan of {loan.label} is {loan.state}.")
    return redirect(loan.lender.url)
