"""Signing in, with a one-time link, a provider or a password, and signing out."""

from urllib.parse import parse_qs

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from tenants.auth import rate_limits
from tenants.auth.callers import address_of, principal_of
from tenants.auth.sessions import (
    PROVIDER_SESSION,
    begin_session,
    refuse_sign_in,
    render_external_redirect,
    render_sign_in,
    safe_redirect_path,
)
from tenants.auth.sso.views import authorization_url, end_session_url
from tenants.models import Provider, Scope
from tenants.services import audit
from tenants.services.access import access_settings
from tenants.services.passwords import authenticate_with_password
from tenants.services.tokens import redeem_sign_in_link
from turnwell.errors import Forbidden, Refusal


@login_not_required
@never_cache
def sign_in(request: HttpRequest) -> HttpResponse:
    next_path = safe_redirect_path(request.GET.get("next"))
    # Mail scanners try links with HEAD, which must not use one up.
    link_code = request.GET.get("code") if request.method == "GET" else None
    if request.method != "POST" and not link_code:
        return redirect(next_path) if request.user.is_authenticated else render_sign_in(request)
    try:
        rate_limits.SIGN_INS.require(rate_limits.network_of(address_of(request)))
        if link_code or "link" in request.POST:
            person = redeem_sign_in_link(link_code or _pasted_link_code(request))
            return begin_session(request, person, "one-time link", next_path)
        return _sign_in_with_email(request, next_path)
    except Refusal as refusal:
        if link_code and request.user.is_authenticated:  # they have probably opened their link a second time
            return redirect(next_path)
        return refuse_sign_in(request, refusal, asks_password="password" in request.POST)


@require_POST
def sign_out(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    provider_session = request.session.get(PROVIDER_SESSION)
    with transaction.atomic():
        audit.record(principal, "person.sign-out", principal.name, Scope.objects.site())
    auth.logout(request)
    url = end_session_url(*provider_session) if provider_session else None
    return render_external_redirect(request, url, "your provider") if url else redirect("sign-in")


def _sign_in_with_email(request: HttpRequest, next_path: str) -> HttpResponse:
    """Sends the browser to the provider of the address's domain, or else asks for a password and checks it."""
    email = _posted(request, "email").strip()[:254]
    wants_password = "password" in request.POST or "with_password" in request.POST
    provider = Provider.objects.for_email(email)
    if provider and not (wants_password and access_settings().passwords):
        url = authorization_url(request, provider, email, next_path)
        return render_external_redirect(request, url, provider.title or provider.name)
    if not access_settings().passwords:
        raise Forbidden("No provider is connected for that address's domain. Use your work address.")
    if "password" not in request.POST:
        return render_sign_in(request, asks_password=True)
    person = authenticate_with_password(
        email, password=_posted(request, "password"), code=_posted(request, "code"), address=address_of(request)
    )
    return begin_session(request, person, "password", next_path)


def _pasted_link_code(request: HttpRequest) -> str:
    """People paste the whole link, or only its code."""
    pasted = _posted(request, "link").strip()
    query = parse_qs(pasted.partition("?")[2])
    return query["code"][0] if "code" in query else pasted


def _posted(request: HttpRequest, name: str) -> str:
    return request.POST.get(name, "").replace("\0", "")
