"""The pages on which somebody asks for more quota, and on which that request is decided."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from quotas.models import Quota, QuotaRequest
from quotas.selectors.approvers import deciders_by_request
from quotas.services.requests import (
    approve_quota_request,
    cancel_quota_request,
    create_quota_request,
    reject_quota_request,
)
from quotas.specs.extra_quota import QuotaRequestSpec
from quotas.views.choices import pool_choices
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
    principal = principal_of(request)
    principal.require_somewhere(Permission.REQUEST_QUOTA)
    form = QuotaRequestForm(request)
    field = form.fields["scope"]
    field.offer(principal, Permission.REQUEST_QUOTA)
    field.widget.choices = [(value, label) for value, label in field.widget.choices if not value.startswith("site:")]
    scopes = Scope.objects.allowing(principal, Permission.REQUEST_QUOTA)
    form.fields["pool"].widget.choices = pool_choices(
        principal, scopes, form["scope"].value() or "", with_new_pools=True
    )

    def save(document: dict[str, Any]) -> HttpResponse:
        return redirect(create_quota_request(principal, QuotaRequestSpec.parse(document)).url)

    return handle_form(request, form, save, title="Ask for more quota", button="Ask", back=reverse("organisation"))


def request_detail(request: HttpRequest, pk: str, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    quota_request = get_object_or_404(QuotaRequest.objects.visible_to(principal).with_related(), pk=pk)
    scope = quota_request.scope
    quotas = Quota.objects.filter(pool=quota_request.pool, scope__archived=False, scope__has_ended=False)
    temporary = quota_request.pool.temporary_quotas.active()
    may_decide = QuotaRequest.objects.awaiting(principal).filter(pk=pk).exists()
    is_pending = quota_request.state == QuotaRequest.State.PENDING
    context: dict[str, object] = {
        "quota_request": quota_request,
        "quota": quotas.filter(scope=scope).first(),
        "temporary": temporary.filter(scope=scope).total(),
        "given": temporary.filter(request=quota_request).order_by("-ends_at"),
        "deciders": deciders_by_request([quota_request]).get(quota_request.pk),
        "may_decide": may_decide,
        "may_cancel": is_pending and principal.can(Permission.REQUEST_QUOTA, scope),
        "comment": request.POST.get("comment", ""),
    }
    # Only whoever decides the request learns how much the department has left to give.
    parent_quota = quotas.filter(scope=scope.parent).first() if may_decide else None
    if parent_quota:
        temporary_above = temporary.filter(scope=scope.parent).total()
        guaranteed_above = parent_quota.guaranteed + temporary_above
        assigned = sum(quotas.filter(scope__parent=scope.parent).values_list("guaranteed", flat=True))
        assigned += temporary.filter(scope__parent=scope.parent).total()
        context["department"] = {
            "guaranteed": guaranteed_above,
            "temporary": temporary_above,
            "unassigned": guaranteed_above - assigned,
        }
    return render(request, "quotas/request.html", context, status=status)


@require_POST
def decide_or_cancel_request(request: HttpRequest, pk: str, action: str) -> HttpResponse:
    principal = principal_of(request)
    quota_request = get_object_or_404(QuotaRequest.objects.visible_to(principal).with_related(), pk=pk)
    with collecting_refusals(request) as refusals:
        if action == "cancel":
            cancel_quota_request(principal, quota_request)
        else:
            decide = approve_quota_request if action == "approve" else reject_quota_request
            decide(principal, quota_request, Decision.parse({"comment": request.POST.get("comment")}))
    if refusals:
        return request_detail(request, pk, status=refusals[0].status)
    return redirect("quota-request", pk)
