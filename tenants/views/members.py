"""The pages that give and take a role, and that create a service account with its first role."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField, YesNoField
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Account, CustomRole, FormerAddress, Grant, Provider
from tenants.services import invitations, members
from tenants.specs.accounts import GrantSpec, ServiceAccountSpec
from tenants.specs.members import describe_end
from tenants.views.forms import ScopeField, SpecForm, handle_form
from tenants.views.tokens import EXPIRY_CHOICES


class GrantForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}
    field_order = ["email", "group", "provider", "service_account", "name", "scope", "role"]

    scope = ScopeField("Where", "A role on a department holds for everything inside it.")
    role = SelectField("Role", initial="researcher")

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        principal = principal_of(request)
        principal.require_somewhere(Permission.MANAGE_MEMBERS)
        self.fields["scope"].offer(principal, Permission.MANAGE_MEMBERS)
        roles = CustomRole.objects.visible_to(principal).with_built_in().values()
        grantable = [role for role in roles if all(map(principal.can_somewhere, role.permissions))]
        self.fields["role"].widget.choices = [
            (role.name, f"{role.name} (in {role.department})" if role.department else role.name) for role in grantable
        ]


class MemberForm(GrantForm):
    email = TextField("Email address", "They need not have signed in yet.")
    service_account = TextField("Or a service account", "Its name.")
    group = TextField("Or an SSO group", "Exactly as the provider sends it.", code=True)
    provider = SelectField("The group's provider")
    until = TextField("Until", "The role ends at the start of that day, in UTC.", example="no end")
    reuse_address = YesNoField(
        "Reuse a former address", "Yes, if somebody new has an address that a person here gave up."
    )

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        providers = list(Provider.objects.order_by("pk").values_list("name", "name"))
        self.fields["provider"].widget.choices = providers
        if len(providers) < 2:
            del self.fields["provider"]
        if not providers:
            del self.fields["group"]
        if not (principal_of(request).is_administrator and FormerAddress.objects.exists()):
            del self.fields["reuse_address"]

    def document(self) -> dict[str, Any]:
        document = super().document()
        return document | {"reuse_address": document.get("reuse_address") or False}


class ServiceAccountForm(GrantForm):
    name = TextField("Name", "Letters, digits, - and _.", required=True)
    expires_in = SelectField("Its token expires", choices=EXPIRY_CHOICES, initial="365d")


def add_member(request: HttpRequest) -> HttpResponse:
    def save(document: dict[str, Any]) -> HttpResponse:
        grant = members.grant_role(principal_of(request), GrantSpec.parse(document))
        next_step = invitations.describe_next_step(principal_of(request), grant.account)
        end = f" {describe_end(grant.until)}" if grant.until else ""
        news = f"{grant.holder} has the role {grant.role} in {grant.scope.label}{end}."
        messages.success(request, f"{news} {next_step}".strip())
        return redirect(grant.scope.url)

    form = MemberForm(request)
    return handle_form(request, form, save, title="Add a member", button="Add member", back=reverse("organisation"))


@never_cache
def add_service_account(request: HttpRequest) -> HttpResponse:
    def save(document: dict[str, Any]) -> HttpResponse:
        account, secret = members.create_service_account(principal_of(request), ServiceAccountSpec.parse(document))
        context = {"name": account.name, "secret": secret, "back": account.grants.get().scope.url}
        return render(request, "tenants/secret.html", context)

    return handle_form(
        request,
        ServiceAccountForm(request),
        save,
        title="New service account",
        button="Create service account",
        back=reverse("organisation"),
    )


@require_POST
def remove_member(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    grant = get_object_or_404(Grant.objects.visible_to(principal), pk=pk)
    members.revoke_role(principal, grant)
    message = f"{grant.holder} no longer has the role {grant.role} in {grant.scope.label}."
    if grant.account and grant.account.kind == Account.Kind.SERVICE and not grant.account.grants.exists():
        message += " It has no role now. To delete it, open Service accounts from the API tokens page."
    messages.success(request, message)
    # Somebody who has removed their own role may have lost sight of the scope's page.
    return redirect("front-page" if grant.account == principal.account else grant.scope.url)
