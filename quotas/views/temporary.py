"""The form that gives temporary quota, and the button that ends it."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, UtcTimeField
from quotas.models import TemporaryQuota
from quotas.services.temporary import end_temporary_quota, give_temporary_quota
from quotas.specs.extra_quota import TemporaryQuotaSpec
from quotas.views.choices import pool_choices, scopes_with_quota_set_by
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.views.forms import ScopeField, SpecForm, handle_form


class TemporaryQuotaForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    scope = ScopeField("For", required=True)
    pool = SelectField("Pool")
    gpus = TextField("How many more GPUs", "They are added to the guarantee, and to a limit.", required=True)
    ends_at = UtcTimeField("End", "They go back by themselves.", required=True)
    reason = TextField("Why", example="A paper's deadline")


def new_temporary_quota(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    principal.require_somewhere(Permission.ORGANISE)
    form = TemporaryQuotaForm(request)
    scopes = scopes_with_quota_set_by(principal)
    choices = [
        (ScopeField.value_for(scope), f"{scope.kind.capitalize()} {scope.name}") for scope in scopes.without_rules()
    ]
    form.fields["scope"].widget.choices = [("", "Choose"), *sorted(choices)]
    form.fields["pool"].widget.choices = pool_choices(principal, scopes, form["scope"].value() or "")

    def save(document: dict[str, Any]) -> HttpResponse:
        given = give_temporary_quota(principal, TemporaryQuotaSpec.parse(document))
        messages.success(request, f"The temporary quota of {given.label} holds {given.until}.")
        return redirect(given.scope.url)

    return handle_form(request, form, save, title="Give temporary quota", button="Give", back=reverse("organisation"))


@require_POST
def end_temporary_quota_view(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    ended = get_object_or_404(TemporaryQuota.objects.visible_to(principal).with_related(), pk=pk)
    end_temporary_quota(principal, ended)
    messages.success(request, f"The temporary quota of {ended.label} has ended.")
    return redirect(ended.scope.url)
