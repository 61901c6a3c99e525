from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from tenants.callers import principal_of
from tenants.entries import TokenEntry
from tenants.models import Token
from tenants.pages.forms import Choice, EntryForm, Text, form_page
from tenants.services import tokens


class TokenForm(EntryForm):
    name = Text("Name", example="laptop", required=True)
    expires_in = Choice(
        "Expires",
        choices=[("30d", "In 30 days"), ("90d", "In 90 days"), ("365d", "In a year"), ("", "Never")],
        initial="90d",
    )


@never_cache
def token_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)

    def act(document: dict[str, Any]) -> HttpResponse:
        token, secret = tokens.create_token(principal, TokenEntry.parse(document))
        return render(request, "tenants/secret.html", {"name": token.name, "secret": secret, "back": request.path})

    rows = Token.objects.visible_to(principal).order_by("-pk")
    return form_page(request, TokenForm(request), act, "tenants/tokens.html", rows=rows)


@require_POST
def revoke_token(request: HttpRequest, pk: str) -> HttpResponse:
    principal = principal_of(request)
    token = get_object_or_404(Token.objects.visible_to(principal), pk=pk)
    tokens.revoke_token(principal, token)
    messages.success(request, f"The token {token.name} is revoked.")
    return redirect("tokens")
