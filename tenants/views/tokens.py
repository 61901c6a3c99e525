"""One's own tokens, and a service account's."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from core.http.form_fields import SelectField, TextField
from tenants.auth.callers import principal_of
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.roles import ADMINISTRATOR, Permission
from tenants.models import Account, CustomRole, Token
from tenants.services import members, tokens
from tenants.specs.accounts import TokenSpec
from tenants.views.forms import ScopeField, SpecForm, handle_form
from tenants.views.service_accounts import managed_service_account

EXPIRIES = [("30d", "In 30 days"), ("90d", "In 90 days"), ("365d", "In a year"), ("", "Never")]


class TokenForm(SpecForm):
    aliases = {"project": "scope", "department": "scope"}

    name = TextField("Name", example="laptop", required=True)
    scope = ScopeField("Works in")
    role = SelectField("At most as")
    expires_in = SelectField("Expires", choices=EXPIRIES, initial="90d")

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        where = self.fields["scope"]
        where.offer(principal_of(request), Permission.VIEW)
        narrower = [choice for choice in where.widget.choices if choice[0] and not choice[0].startswith("site:")]
        where.widget.choices, where.required = [("", "Everything"), *narrower], False
        roles = [name for name in CustomRole.objects.with_built_in() if name != ADMINISTRATOR.name]
        self.fields["role"].widget.choices = [("", "Any role"), *zip(roles, roles, strict=True)]


def _service_account(request: HttpRequest, name: str) -> Account | None:
    return managed_service_account(principal_of(request), name) if name else None


def _tokens(request: HttpRequest, account: Account | None) -> Any:
    return account.tokens.all() if account else Token.objects.visible_to(principal_of(request))


@never_cache
def token_list(request: HttpRequest, name: str = "") -> HttpResponse:
    principal, account = principal_of(request), _service_account(request, name)

    def act(document: dict[str, Any]) -> HttpResponse:
        if account:
            members.require_may_hold_its_token(principal, account)
        token, secret = tokens.create_token(principal, TokenSpec.parse(document), account)
        return render(request, "tenants/secret.html", {"name": token.name, "secret": secret, "back": request.path})

    listed = list(_tokens(request, account).with_related().order_by("-pk"))
    standing = CredentialValidity.of_tokens(listed)
    rows = [(token, standing.why_token_stopped(token)) for token in listed]
    lapse_at = tokens.keys_lapse_at(principal.account) if principal.account and not account else None
    context: dict[str, Any] = {"rows": rows, "service_account": account, "lapse_at": lapse_at}
    context["why_stopped"] = members.why_no_token_works(account) if account else ""
    context["manages_members"] = principal.can_somewhere(Permission.MANAGE_MEMBERS)
    return handle_form(request, TokenForm(request), act, "tenants/tokens.html", **context)


@require_POST
def revoke_token(request: HttpRequest, pk: str, name: str = "") -> HttpResponse:
    account = _service_account(request, name)
    token = get_object_or_404(_tokens(request, account), pk=pk)
    tokens.revoke_token(principal_of(request), token)
    messages.success(request, f"The token {token.name} is revoked.")
    return redirect(f"/service-accounts/{account.name}/tokens/" if account else "tokens")
