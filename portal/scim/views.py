"""The way into SCIM, and the administrator's page for a provider's provisioning."""

from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from portal.scim import tokens
from portal.scim.status import status_of
from tenants.api.authentication import AccountThrottle
from tenants.auth.callers import principal_of
from tenants.models import Provider
from turnwell.errors import Conflict, NotFound


@csrf_exempt
@login_not_required
def serve_scim(request: HttpRequest, path: str = "") -> HttpResponse:
    """Only the token counts, and never a cookie."""
    principal, provider = tokens.authenticate(request)
    AccountThrottle().require(principal.name)
    from portal.scim.endpoint import respond  # its models are slow to build, and most processes never need them

    return respond(request, principal, provider, path)


def scim_settings(request: HttpRequest, name: str) -> HttpResponse:
    return _render_page(request, _managed_provider(request, name))


@never_cache
@require_POST
def act_on_token(request: HttpRequest, name: str, action: str) -> HttpResponse:
    provider = _managed_provider(request, name)
    principal = principal_of(request)
    try:
        if action != "revoke":
            secret = tokens.create_scim_token(principal, provider, rotate=action == "rotate")
            return _render_page(request, provider, secret)
        tokens.revoke_scim_token(principal, provider)
        messages.success(request, f"The SCIM token of {provider.name} is revoked.")
    except (Conflict, NotFound) as refusal:
        messages.error(request, refusal.detail)
    return redirect("provider-scim", provider.name)


def _managed_provider(request: HttpRequest, name: str) -> Provider:
    principal_of(request).require_administrator(tokens.ADMINISTRATOR_ACTION)
    return Provider.objects.all().fetch(name)


def _render_page(request: HttpRequest, provider: Provider, secret: str = "") -> HttpResponse:
    return render(request, "scim/settings.html", {"provider": provider, "scim": status_of(provider), "secret": secret})
