"""The page of one's own API tokens, which also shows a service account's."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from tenants.auth.callers import principal_of
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import ADMINISTRATOR, Permission
from tenants.models import Account, CustomRole, Token
from tenants.models.tokens import TokenQuerySet
from tenants.services import members, tokens
from tenants.specs.accounts import TokenSpec
from tenants.views.forms import ScopeField, SpecForm, handle_form
from tenants.views.service_accounts import managed_service_account

EXPIRY_CHOICES = [("30d", "In 30 days"), ("90d", "In 90 days"), ("365d", "In a year"), ("", "Never")]


class TokenForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = TextField("Name", example="laptop", required=True)
    scope = ScopeField("Works in")
    role = SelectField("At most as")
    expires_in = SelectField("Expires", choices=EXPIRY_CHOICES, initial="90d")

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        scope = self.fields["scope"]
        scope.offer(principal_of(request), Permission.VIEW)
        branches = [(value, label) for value, label in scope.widget.choices if value and not value.startswith("site:")]
        scope.widget.choices = [("", "Everything"), *branches]
        scope.required = False
        roles = [
            (name, name) for name in CustomRole.objects.of_the_site().with_built_in() if name != ADMINISTRATOR.name
        ]
        self.fields["role"].widget.choices = [("", "Any role"), *roles]


@never_cache
def token_list(request: HttpRequest, name: str = "") -> HttpResponse:
    """`name` is a service account's. Without it, the tokens are the user's own."""
    principal = principal_of(request)
    service_account = managed_service_account(principal, name) if name else None

    def create(document: dict[str, Any]) -> HttpResponse:
        if service_account:
            members.require_may_issue_token(principal, service_account)
        token, secret = tokens.create_token(principal, TokenSpec.parse(document), service_account)
        return render(request, "tenants/secret.html", {"name": token.name, "secret": secret, "back": request.path})

    listed = list(_tokens_of(principal, service_account).with_related().order_by("-pk"))
    validity = CredentialValidity.of_tokens(listed)
    return handle_form(
        request,
        TokenForm(request),
        create,
        "tenants/tokens.html",
        rows=[(token, validity.why_token_stopped(token)) for token in listed],
        service_account=service_account,
        lapse_at=tokens.keys_lapse_at(principal.account) if principal.account and not service_account else None,
        why_stopped=members.why_no_token_works(service_account) if service_account else "",
        manages_members=principal.can_somewhere(Permission.MANAGE_MEMBERS),
    )


@require_POST
def revoke_token(request: HttpRequest, pk: str, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    service_account = managed_service_account(principal, name) if name else None
    token = get_object_or_404(_tokens_of(principal, service_account), pk=pk)
    tokens.revoke_token(principal, token)
    messages.success(request, f"The token {token.name} is revoked.")
    return redirect("service-account-tokens", service_account.name) if service_account else redirect("tokens")


def _tokens_of(principal: Principal, service_account: Account | None) -> TokenQuerySet:
    return Token.objects.filter(account=service_account) if service_account else Token.objects.visible_to(principal)
