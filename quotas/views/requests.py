from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from quotas.models import Quota, QuotaRequest
from quotas.selectors.approvers import deciders_by_request
from quotas.services import requests
from quotas.specs.extra_quota import QuotaRequestSpec
from quotas.views.pool_choices import pool_choices
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.specs.accounts import Decision
from tenants.views.forms import ScopeField, SpecForm, handle_form
from tenants.views.refusals import collecting_refusals


class QuotaRequestForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    scope = ScopeField("For")
    pool = SelectField("Pool")
    more = TextField("How many more GPUs", "They are added to the guarantee, and to a limit.", required=True)
    justification = TextField("Why", widget=forms.Textarea({"rows": 4}), required=True)
    until = TextField(
        "Until", "They go back when that day begins, in UTC. Empty: for good.", widget=forms.DateInput({"type": "date"})
    )


def new_request(request: HttpRequest) -> HttpResponse:
    principal, form = principal_of(request), QuotaRequestForm(request)
    principal.require_somewhere(Permission.REQUEST_QUOTA)
    where = form.fields["scope"]
    where.offer(principal, Permission.REQUEST_QUOTA)
    where.widget.choices = [choice for choice in where.widget.choices if not choice[0].startswith("site:")]
    scopes = Scope.objects.allowing(principal, Permission.REQUEST_QUOTA)
    form.fields["pool"].widget.choices = pool_choices(principal, scopes, form["scope"].value() or "")

    def act(document: dict[str, Any]) -> HttpResponse:
        return redirect(
            f"/quota-requests/{requests.create_quota_request(principal, QuotaRequestSpec.parse(document)).pk}/"
        )

    return handle_form(request, form, act, title="Ask for more quota", button="Ask", back="/organisation/")


def request_page(request: HttpRequest, pk: str, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    asked = get_object_or_404(QuotaRequest.objects.visible_to(principal).with_related(), pk=pk)
    quotas = Quota.objects.filter(pool=asked.pool, scope__archived=False)
    may_decide = QuotaRequest.objects.awaiting(principal).filter(pk=pk).exists()
    above = quotas.filter(scope=asked.scope.parent).first() if may_decide else None
    given = sum(quotas.filter(scope__parent=asked.scope.parent).values_list("guaranteed", flat=True))
    held = asked.pool.temporary_quotas.active()
    given += held.filter(scope__parent=asked.scope.parent).total()
    temporary_above = held.filter(scope=asked.scope.parent).total()
    context = {
        "asked": asked,
        "quota": quotas.filter(scope=asked.scope).first(),
        "above": above,
        "guaranteed_above": above and above.guaranteed + temporary_above,
        "temporary_above": temporary_above,
        "unassigned": above and above.guaranteed + temporary_above - given,
        "temporary": held.filter(scope=asked.scope).total(),
        "given": held.filter(request=asked).order_by("-ends_at"),
        "may_decide": may_decide,
        "deciders": deciders_by_request([asked]).get(asked.pk),
        "may_cancel": asked.state == QuotaRequest.State.PENDING
        and principal.can(Permission.REQUEST_QUOTA, asked.scope),
        "comment": request.POST.get("comment", ""),
    }
    return render(request, "quotas/request.html", context, status=status)


@require_POST
def act_on_request(request: HttpRequest, pk: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    asked = get_object_or_404(QuotaRequest.objects.visible_to(principal).with_related(), pk=pk)
    with collecting_refusals(request) as refusals:
        if action == "cancel":
            requests.cancel_quota_request(principal, asked)
        else:
            decide = requests.approve_quota_request if action == "approve" else requests.reject_quota_request
            decide(principal, asked, Decision.parse({"comment": request.POST.get("comment")}))
    return request_page(request, pk, refusals[0].status) if refusals else redirect(f"/quota-requests/{pk}/")
